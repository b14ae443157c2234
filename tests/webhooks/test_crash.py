from benchmarks.stack import wait_until

SET_UP = """
from agents_app.models import WebhookEndpoint
from agents_app.engine import transitions
from agents_app.webhooks import signing
secret = signing.register(WebhookEndpoint(url={url!r}, everyone=True))
transitions.cancel(transitions.accept(kind="fiber").id)
print(secret)
"""


def test_a_worker_killed_mid_post_is_replaced_by_one_that_sends_the_same_id(stack, receiver):
    receiver.answers += ["hang", 500]
    stack.env |= {"AGENTS_WEBHOOK_TIMEOUT": "60", "AGENTS_WEBHOOK_RETRY_DELAYS": "0.1"}
    # The process that stores the ending is gone before any worker exists.
    secret = stack.manage("shell", "-c", SET_UP.format(url=receiver.url)).split()[-1]
    worker = stack.start_worker()
    wait_until(lambda: receiver.posts)
    worker.kill()
    stack.start_worker()

    status = "SELECT status FROM agents_app_webhookdelivery"
    wait_until(lambda: stack.sql(status) == [("delivered",)], timeout=60)
    assert [post.event(secret)["type"] for post in receiver.posts] == ["run.cancelled"] * 3
    assert len({(post.id, post.body) for post in receiver.posts}) == 1
    logged = stack.sql("SELECT status_code FROM agents_app_webhookattempt ORDER BY id")
    assert logged == [(500,), (204,)]
    assert secret not in stack.logs() and "Traceback" not in stack.logs()
