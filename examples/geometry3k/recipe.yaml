# Geometry problems with diagrams, for GPUs.
model: Qwen/Qwen2.5-VL-3B-Instruct
data: hiyouga/geometry3k
val_split: test
reward: math
run_dir: runs/geometry3k
prompt_template: |-
  {question}
  Reason step by step, then give the final answer in \boxed{}.
steps: 200
batch_size: 128
mini_batch_size: 32
learning_rate: 1.0e-6
image_size: 768
max_prompt_tokens: 1536
max_reply_tokens: 1024
verl:
  actor_rollout_ref.actor.use_kl_loss: true
  actor_rollout_ref.actor.kl_loss_coef: 0.01
