name: chartqa
num_nodes: 2
resources:
  any_of:
  - accelerators: 'A100-80GB:2'
  - accelerators: 'H100:2'
  - accelerators: 'L40S:2'
  image_id: 'docker:registry.example.com/team/mmgrpo:1'
  cpus: '12+'
  memory: '48+'
  disk_size: 223
  use_spot: true
  job_recovery:
    recover_on_exit_codes:
    - 75
    max_restarts_on_errors: 0
config:
  docker:
    run_options:
    - '--shm-size=16g'
envs:
  MMGRPO_DEVICE: cuda
  MMGRPO_GPUS: '2'
  MMGRPO_NODES: '2'
  MMGRPO_IMAGE_SIZE: '896'
  MMGRPO_MAX_PROMPT_TOKENS: '1024'
  MMGRPO_MAX_REPLY_TOKENS: '256'
  MMGRPO_DATA: HuggingFaceM4/ChartQA
  MMGRPO_VAL_SIZE: '500'
  MMGRPO_PROMPT_TEMPLATE_JSON: '"{question}\nRead the chart and work it out briefly. End with the answer alone, a number or a few words, in <answer></answer>."'
  MMGRPO_REWARD: numeric
  MMGRPO_RUN_DIR: 's3://my-bucket/runs/chartqa'
  MMGRPO_STEPS: '200'
  MMGRPO_SAVE_EVERY_MINUTES: '10.0'
  MMGRPO_BATCH_SIZE: '64'
  MMGRPO_PREFIX_CACHING: auto
  MMGRPO_MM_CACHE_GB: '0.0'
secrets:
  HF_TOKEN: null
run: |
  # SkyPilot copies your cloud logins to the home folder, and the entrypoint changes HOME.
  aws=~/.aws/credentials google=~/.config/gcloud/application_default_credentials.json
  [[ ! -f $aws ]] || export AWS_SHARED_CREDENTIALS_FILE=$aws
  [[ ! -f $google || -v GOOGLE_SERVICE_ACCOUNT_KEY ]] || export GOOGLE_APPLICATION_CREDENTIALS=$google
  /usr/local/bin/entrypoint.sh mmgrpo job
  code=$?
  # The leader speaks for the job: SkyPilot would end it at another node's failure.
  [[ $SKYPILOT_NODE_RANK == 0 ]] || code=0
  # A failure counts as 75, which is retried, up to 3 times. Bad input, 2, and a stop on purpose, 3, never do.
  if [[ $code != 0 && $code != 2 && $code != 3 && $code != 75 ]]; then
    /usr/local/bin/entrypoint.sh mmgrpo job --counters=s3://my-bucket/jobs/chartqa --may-retry=3 && code=75
  fi
  (exit "$code")
