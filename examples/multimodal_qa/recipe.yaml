# The default job: count the red circles. The model, the images, the batch and the
# learning rate follow the device; `mmgrpo config` shows them, and docs/settings.md explains them.
reward: count
train_size: 1000
group_size: 8
val_every: 10
save_every: 10
prefix_caching: auto
mm_cache_gb: 0
