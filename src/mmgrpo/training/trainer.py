"""Agent Lightning's trainer, repaired. The only user of its and verl's private trainer API."""

import gc
import math
from pathlib import Path
from typing import Any

import ray
from agentlightning.verl.trainer import AgentLightningRayPPOTrainer
from verl import DataProto
from verl.trainer.ppo.metric_utils import compute_throughout_metrics, compute_timing_metrics
from verl.utils.profiler.performance import marked_timer

from mmgrpo.compat.batch_floor import mini_batch_shape, padded
from mmgrpo.data.order import rows_for_step
from mmgrpo.rollout.agent import rollout_options
from mmgrpo.rollout.job import Job
from mmgrpo.settings.shortcuts import old_log_probs_are_redundant, rows_without_advantage_are_idle
from mmgrpo.training import batch_checks, shortcuts
from mmgrpo.training.cluster import wait_for_shards
from mmgrpo.training.rollouts import CheckedRolloutManager, OnWait, cut_off_share

Metrics = dict[str, Any]
ACTOR_PHASES = ("old_log_prob", "ref", "update_actor", "update_weights")


class Trainer(AgentLightningRayPPOTrainer):  # type: ignore[misc]
    """Offers one step, one validation or one save at a time; training.loop puts them in order."""

    def __init__(self, *, job: Job, gateway_key: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._job = job
        self._settings = job.plan.settings
        self._gateway_key = gateway_key
        self._mini_batch_size: int = self.config.actor_rollout_ref.actor.ppo_mini_batch_size
        self._batch_rows = self._settings.batch_size * self._settings.group_size
        self._single_pass = old_log_probs_are_redundant(self._settings)
        self._manager: CheckedRolloutManager | None = None
        self._agent_options = rollout_options(job) if self._settings.agent else {}
        self._gap_tokens = 0
        self._vllm_is_asleep = False
        self.global_steps = 0
        self.on_wait: OnWait = lambda _done, _total: None

    def start(self, step: int, checkpoint: Path | None) -> None:
        self.init_workers()
        self.global_steps = step
        if checkpoint:
            self.actor_rollout_wg.load_checkpoint(str(checkpoint), del_local_after_load=False)
        self.checkpoint_manager.update_weights(step)
        # verl collects garbage several times a step; this spares it the walk over all that start-up made.
        ray.get([worker.__ray_call__.remote(_freeze_heap) for worker in self.actor_rollout_wg.workers])

    def live_cache_settings(self) -> list[tuple[bool, float]]:
        """Prefix caching and the processor cache's size, as each replica's running engine has them."""
        servers = [replica.servers[0] for replica in self._rollout_replicas()]
        return list(ray.get([server.__ray_call__.remote(_engine_caches) for server in servers]))

    def train_step(self, step: int) -> Metrics:
        self._wake_vllm()
        self.global_steps = step
        timings: dict[str, float] = {}
        profiled = step in (self.config.global_profiler.steps or ())
        self._start_profiling(profiled)
        with marked_timer("step", timings), mini_batch_shape(self.config, questions=1, replies=1):
            metrics, batch = self._train_step(timings, profiled)
        self._stop_profiling(profiled)
        gradient_norm = float(metrics["actor/grad_norm"])
        if self._single_pass:
            gap = metrics.pop(shortcuts.GAP_SUM) / metrics.pop(shortcuts.GAP_TOKENS)
            # They would compare vLLM's log-probs with themselves.
            metrics = {name: value for name, value in metrics.items() if not name.startswith("rollout_corr/")}
        else:
            gap = batch_checks.logprob_gap(batch)
        working = metrics["vllm_seconds"] + sum(timings.get(phase, 0) for phase in ACTOR_PHASES)
        return {
            "reward": metrics["training/reward"],
            "logprob_gap": gap,
            "logprob_gap_tokens": self._gap_tokens,
            "step_seconds": timings["step"],
            **({} if self._settings.agent else {"idle_seconds": timings["step"] - working}),
            # Weight decay moves weights even without a gradient, and verl skips a gradient that is not finite.
            "weights_updated": int(bool(batch.batch["advantages"].any()) and 0 < gradient_norm < math.inf),
            **metrics,
            **compute_timing_metrics(batch, timings),
            **compute_throughout_metrics(batch, timings, self._job.plan.gpus),
        }

    def validate(self) -> Metrics:
        self._wake_vllm()
        metrics = self._validate()
        return {"val_score": metrics["val/reward"], **metrics}

    def last_replies(self) -> list[dict[str, Any]]:
        """The replies of the latest step or validation."""
        rollouts = self._manager.succeeded if self._manager else []
        return [
            {
                "row_id": rollout.input["row_id"],
                "reply": self.tokenizer.decode(rollout.triplets[-1].response["token_ids"], skip_special_tokens=True),
                "reward": rollout.final_reward,
            }
            for rollout in sorted(rollouts, key=lambda rollout: rollout.sample_idx_in_step)
        ]

    def save(self, folder: Path) -> None:
        # verl loads offloaded weights onto the GPU to save them, and they were offloaded for not fitting beside vLLM.
        if self.config.actor_rollout_ref.actor.fsdp_config.param_offload and not self._vllm_is_asleep:
            self._abort_all_rollout_requests()
            self.checkpoint_manager.sleep_replicas()
            self._vllm_is_asleep = True
        self.actor_rollout_wg.save_checkpoint(str(folder), None, self.global_steps)
        if self._settings.nodes > 1:
            wait_for_shards(self.actor_rollout_wg.workers, folder)

    def _wake_vllm(self) -> None:
        """After a save. Sleep discards vLLM's weights, so waking it takes a weight sync."""
        if self._vllm_is_asleep:
            self.on_wait(0, 0)  # with no rollouts to wait for, the update's deadline holds, which allows for a sync
            self.checkpoint_manager.update_weights(self.global_steps)
            self._vllm_is_asleep = False

    def _next_train_batch_dict(self) -> Any:
        rows = rows_for_step(
            self.global_steps,
            self._settings.batch_size,
            len(self.train_dataset),
            self._settings.seed,
            self.config.data.shuffle,
        )
        return self.train_dataloader.collate_fn([self.train_dataset[row] for row in rows])

    def _make_rollout_manager(self, manager_cls: type) -> CheckedRolloutManager:
        # One for the whole run: its client takes a tenth of a second to make.
        self._manager = self._manager or CheckedRolloutManager(
            agl_base_url=self._job.gateway_url,
            agl_key=self._gateway_key,
            model=str(self._job.model_path),
            step=self.global_steps,
            train_rollout_n=self._settings.group_size,
            rollout_timeout_seconds=self._settings.rollout_timeout_seconds,
            on_wait=lambda done, total: self.on_wait(done, total),
            **self._agent_options,
        )
        self._manager._step = self.global_steps
        return self._manager

    def _rollout(self, gen_batch: Any, is_train: bool) -> tuple[Any, Metrics]:
        family = self._job.plan.family
        with shortcuts.images_processed_once(family):
            batch, metrics = super()._rollout(gen_batch, is_train)
        assert self._manager is not None
        rollouts = self._manager.succeeded
        metrics["failed_rollouts" if is_train else "val_failed_rollouts"] = len(self._manager.failed)
        batch_checks.require_prompts_fit(rollouts, self._settings.max_prompt_tokens)
        if is_train:
            metrics |= {"replies_cut_off": cut_off_share(rollouts), "vllm_seconds": self._manager.vllm_seconds}
            batch_checks.require_log_probs(batch)
            image_token_id, patches = self.processor.config.image_token_id, family.patches_per_token(self.processor)
            batch_checks.require_pixels(batch, image_token_id, patches, family.has_image_positions)
            batch_checks.restore_exact_rewards(batch, {r.rollout_id: r.final_reward for r in rollouts})
        return batch, metrics

    def _balance_batch(self, batch: Any, metrics: Metrics) -> None:
        # For one GPU too, verl would partition the rows, in time that grows faster than their number.
        if self._job.plan.gpus > 1 and len(batch) % self._job.plan.gpus == 0:
            super()._balance_batch(batch, metrics)

    def _compute_old_log_prob(self, batch: Any) -> tuple[Any, Any]:
        if self._single_pass:
            return DataProto.from_dict({"old_log_probs": batch.batch["rollout_log_probs"]}), 0.0
        log_probs, utilisation = super()._compute_old_log_prob(padded(batch, self._batch_rows))
        return log_probs[: len(batch)], utilisation

    def _compute_ref_log_prob(self, batch: Any) -> Any:
        return super()._compute_ref_log_prob(padded(batch, self._batch_rows))[: len(batch)]

    def _update_actor(self, batch: Any) -> Any:
        shortcuts.zero_level_groups(batch)
        self._gap_tokens = int(batch.batch["response_mask"].sum())
        if rows_without_advantage_are_idle(self._settings):
            actor = self.config.actor_rollout_ref.actor
            rows_per_pass = 1 if actor.use_dynamic_bsz else actor.ppo_micro_batch_size_per_gpu
            rows = shortcuts.merge_equal_replies(shortcuts.rows_with_advantage(batch))
            rows = padded(rows, self._job.plan.gpus * rows_per_pass)
            self._gap_tokens = int(rows.batch["response_mask"].sum())
            self._balance_batch(rows, {})
            with mini_batch_shape(self.config, questions=len(rows), replies=1):
                return super()._update_actor(rows)
        with mini_batch_shape(self.config, self._mini_batch_size, self._settings.group_size):
            return super()._update_actor(padded(batch, self._mini_batch_size * self._settings.group_size))


def _freeze_heap(_worker: Any) -> None:
    gc.collect()
    gc.freeze()


def _engine_caches(server: Any) -> tuple[bool, float]:
    config = server.engine.vllm_config
    return (
        config.cache_config.enable_prefix_caching,
        config.model_config.multimodal_config.mm_processor_cache_gb,
    )
