"""How `HfGenerative` turns prompts into forward passes."""
