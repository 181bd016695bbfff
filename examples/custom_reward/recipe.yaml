# The circles again, with partial credit from a function of your own.
data: circles
reward: 0.5*count + 0.5*reward.py:closeness
run_dir: runs/custom_reward
