"""An executor that lets vLLM's released wheel, whose kernels need a GPU, serve on any machine.

All that a router sees is vLLM's own: the API server, tokenizer, scheduler, prefix cache, metrics
and data-parallel dispatch. Only the model is missing, so every answer repeats one token.
"""

import os
from concurrent.futures import Future

import torch
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes


class WithoutModel(Executor):
    def _init_executor(self):
        self.prompt_tokens = {}
        self.token = int(os.environ["ANSWER_TOKEN"])
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=1,
            head_size=64,
            dtype=torch.bfloat16,
        )
        self.answers = {
            "get_kv_cache_layer_configs": {
                "layers.0.attn": FullAttentionManager.layer_config(spec)
            },
            "get_supported_kv_cache_layouts": ["LBHNC"],
            "determine_available_memory": 1 << 30,
            "compile_or_warm_up_model": CompilationTimes(0, 0),
            "get_supported_tasks": ("generate",),
        }

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        return self._give([self.answers.get(method)], non_block)

    def execute_model(self, step, non_block=False):
        computed = dict(
            zip(
                step.scheduled_cached_reqs.req_ids,
                step.scheduled_cached_reqs.num_computed_tokens,
                strict=True,
            )
        )
        for request in step.scheduled_new_reqs:
            self.prompt_tokens[request.req_id] = len(request.prompt_token_ids)
            computed[request.req_id] = request.num_computed_tokens
        sampled = [
            [self.token] if computed[name] + count >= self.prompt_tokens[name] else []
            for name, count in step.num_scheduled_tokens.items()
        ]
        return self._give(ModelRunnerOutput(list(step.num_scheduled_tokens), sampled), non_block)

    def check_health(self):
        pass

    @staticmethod
    def _give(result, non_block):
        if not non_block:
            return result
        future = Future()
        future.set_result(result)
        return future
