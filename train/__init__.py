"""Training: recipes, and the SFT, distillation and GRPO trainers."""
