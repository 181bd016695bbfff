"""A bound on retries, for platforms that can only retry one exit code without end."""

import shlex

from mmgrpo.cloud.job import CloudJob


def bounded_retries(job: CloudJob, id_variable: str) -> str:
    """Shell that turns a failure's `$code` into 75 while retries are left. They are counted in the run folder."""
    return f"""\
# A failure counts as 75, which is retried, up to {job.retries} times. Bad input, 2, never does.
if [[ $code != 0 && $code != 2 && $code != 75 ]]; then
  failures={shlex.quote(str(job.run_dir))}/.failures-${id_variable}
  mkdir -p "${{failures%/*}}" && echo "$code" >>"$failures" && (($(wc -l <"$failures") <= {job.retries})) && code=75
fi"""
