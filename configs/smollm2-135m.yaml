# LoRA on a real pretrained model, sized for a CPU or a small GPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
game_tokens: true  # a game is then about 65 tokens, and not 420
lora: {rank: 16, alpha: 32}
optimizer: muon
tiers: [T2, T3, T4]
sampling: {max_answer_tokens: 20}

stages:
  - name: sft
    data: [{player: scientist, games: 6000}, {player: fallible, games: 400}]
    max_steps: 800
    per_device_train_batch_size: 4
    gradient_accumulation_steps: 2
    learning_rate: 1.5e-3
    warmup_steps: 20
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 500, decay_type: linear}

  - name: grpo
    start: sft
    rewards: {win: 1}
    max_game_tokens: 224
    max_steps: 4
    num_generations: 4
    per_device_train_batch_size: 4
    gradient_accumulation_steps: 4
    learning_rate: 5e-5
    logging_steps: 1
