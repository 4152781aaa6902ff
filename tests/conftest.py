import os

# A timeout of over 24 days, as may be set for a mirror of the hub, overflows httpcore2's poll.
DAY_SECONDS = 86_400
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > DAY_SECONDS:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(DAY_SECONDS)
