"""How a contrastive model embeds pictures and captions."""
