#!/usr/bin/env bash
# Writes the run's config.yaml from the environment, then becomes `mmgrpo train`. Other commands pass through.
set -euo pipefail
# SkyPilot and Slurm bring a PATH of their own.
export PATH=/opt/venv/bin:$PATH
# Libraries write below HOME, and the root may be read-only. The Dockerfile says why it can't set HOME itself.
export HOME=/cache USER=${USER:-mmgrpo}

# As root, become the owner of the mounted runs folder, so that the host's user can read and delete the results.
read -r owner group < <(stat -c '%u %g' /workspace/runs)
if [[ $EUID == 0 && $owner != 0 ]]; then
  [[ ! -w /cache ]] || find /cache -xdev ! -user "$owner" -exec chown --no-dereference "$owner:$group" {} + || true
  exec setpriv --reuid="$owner" --regid="$group" --keep-groups "$0" "$@"
fi

case ${1:-train} in
  train) shift $(($# > 0)) ;;
  --help | config | submit | status | stop | report | diagnose | data | score) exec mmgrpo "$@" ;;
  init | trial | eval | export | serve | ask | doctor | probe | acceptance | setup) exec mmgrpo "$@" ;;
  jobs | logs | cancel | fetch) exec mmgrpo "$@" ;;
  -* | *.yaml | *.yml | *=*) ;;
  *) exec "$@" ;;
esac

[[ " $* " == *" --help "* ]] || mmgrpo config --save "$@"
exec mmgrpo train "$@"
