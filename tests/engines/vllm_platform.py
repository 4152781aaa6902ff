"""A vLLM platform plugin for a machine without a device; see vllm_without_model.py."""

from vllm.platforms.interface import Platform, PlatformEnum


class NoDevice(Platform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    device_control_env_var = "NO_DEVICES"

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.parallel_config.worker_cls = "vllm.v1.worker.worker_base.WorkerBase"


def name():
    return f"{__name__}.NoDevice"
