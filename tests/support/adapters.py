"""LoRA adapters with random weights."""


def save_lora(model, folder, strength=0.1):
    """Adapts `model` in place. A new adapter changes nothing, so its zero half is filled in."""
    import peft
    import torch

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])
        adapted = peft.get_peft_model(model, config)
        for name, weight in adapted.named_parameters():
            if "lora_B" in name:
                weight.normal_(std=strength)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted
