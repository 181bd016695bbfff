# Questions about charts, for GPUs.
model: Qwen/Qwen3-VL-2B-Instruct
data: HuggingFaceM4/ChartQA
reward: numeric
run_dir: runs/chartqa
prompt_template: |-
  {question}
  Read the chart and work it out briefly. End with the answer alone, a number or a few words, in <answer></answer>.
steps: 200
batch_size: 64
val_size: 500
image_size: 896
max_prompt_tokens: 1024
max_reply_tokens: 256
