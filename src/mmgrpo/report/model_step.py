"""Says which step a run's model/ is, and which step was the best."""

from mmgrpo.report.record import RunRecord
from mmgrpo.run.best import FLATTERED, ValScores, comparable_scores


def model_step_remarks(run: RunRecord) -> list[str]:
    """Returns the report's sentences on model/ and on the best step. A run under way may have none."""
    scores = comparable_scores(run.metrics, run.run_status.changes)
    last_step = run.run_status.step
    chosen_step = run.run_status.best_model_step
    if chosen_step in scores.by_step:
        score = scores.by_step[chosen_step]
        remark = f"The saved model is from step {chosen_step:,}, the best on the held-out rows, with {score:.3f}."
        return [remark, *_on_the_untrained_model(scores, chosen_step), FLATTERED]
    remarks = []
    if run.run_status.state == "finished":
        remarks.append(
            f"The saved model is from step {chosen_step:,}."
            if chosen_step
            else f"The saved model is from step {last_step:,}, the last."
        )
    ranking = scores.ranking()
    if ranking and scores.by_step[ranking[0]] > scores.by_step[max(ranking)]:
        remarks.append(f"The best step is {ranking[0]:,}, with {scores.by_step[ranking[0]]:.3f}.")
        remarks += _on_the_untrained_model(scores, ranking[0])
        remarks.append("To take the best checkpoint that was kept, give --step best to eval, export or serve.")
        remarks.append(FLATTERED)
    return remarks


def _on_the_untrained_model(scores: ValScores, best_step: int) -> list[str]:
    """The best step is only the best of the trained ones."""
    if 0 in scores.by_step and scores.by_step[0] > scores.by_step[best_step]:
        return [f"The model scored higher before training, with {scores.by_step[0]:.3f}."]
    return []
