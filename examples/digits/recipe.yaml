# Real handwritten digits, on the CPU. make_data.py writes the folder.
device: cpu
model: tiny-digits
data: data/digits
reward: exact
run_dir: runs/digits
steps: 20
batch_size: 16
learning_rate: 3.0e-4
max_prompt_tokens: 64
max_reply_tokens: 2
