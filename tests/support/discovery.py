"""What a router says of the workers that it has discovered."""

from tests.support.programs import wait_until
from tests.support.router import Router


class StartingRouter(Router):
    """One that need not become ready."""

    def wait_for(self, url):
        super().wait_for(url.replace("/readyz", "/healthz"))


def pool(router, state="up"):
    return sorted(each["url"] for each in router.state()["workers"] if each["state"] == state)


def wait_for_pool(router, *workers):
    def is_right():
        listed = [(each["url"], each["state"]) for each in router.state()["workers"]]
        return sorted(listed) == sorted((worker.url, "up") for worker in workers)

    wait_until(is_right, "the pool")


def give_ranks(worker, count):
    """Makes a stand-in report as a vLLM with data-parallel ranks does."""
    gauge = 'vllm:num_requests_waiting{{engine="{}",model_name="m"}} 0\n'
    worker.metrics = "".join(gauge.format(rank) for rank in range(count))
    models = {"data": [{"id": "m", "owned_by": "vllm"}]}
    worker.pages["/v1/models"] = lambda call: call.reply(models)
    worker.pages["/version"] = lambda call: call.reply({"version": "0.36.0"})
    return worker


def source(router):
    return router.state()["discovery"]["sources"][0]


def watching(start, api, **flags):
    """A router that no resync helps, once its watch is open."""
    seen = len(api.watches)
    router = start(Router(**{**api.flags(), "k8s_resync": "1h", **flags}))
    wait_until(lambda: len(api.watches) > seen, "the watch")
    return router
