"""Answers that today's server never gives, from a stand-in on loopback."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import sealstone
from sealstone import _wire as wire

pytestmark = pytest.mark.usefixtures("in_order")

HEARTBEAT = wire.Heartbeat(token="token")


@pytest.fixture
def serve():
    """Serves these methods of the store, each a function from a context to its replies."""
    servers = []

    def serve(**methods):
        handlers = {
            name: grpc.stream_stream_rpc_method_handler(lambda _, context, it=it: iter(it(context)))
            for name, it in {"GetStatus": lambda _: [b""], **methods}.items()
        }
        store = grpc.method_handlers_generic_handler("sealstone.v1.Store", handlers)
        server = grpc.server(ThreadPoolExecutor(2), [store])
        servers.append(server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return f"http://127.0.0.1:{port}"

    yield serve
    for server in servers:
        server.stop(None).wait()


def refuse(reason, status=grpc.StatusCode.FAILED_PRECONDITION):
    def method(context):
        context.set_trailing_metadata([("sealstone-reason", reason)])
        context.abort(status, "not \x1b[31mnow")

    return method


def test_each_reason_has_its_class(serve, connect):
    reasons = list(wire.Reason.keys())
    waiting = iter(reasons)
    db = connect(serve(Get=lambda context: refuse(next(waiting))(context)))
    for reason in reasons:
        name = reason.removeprefix("REASON_").title().replace("_", "")
        assert name in sealstone.__all__, f"{reason} needs a class in errors.py"
        with pytest.raises(getattr(sealstone, name)) as raised:
            db.get("key")
        assert pickle.loads(pickle.dumps(raised.value)).reason == reason


def test_a_later_reason_keeps_its_name(serve, connect):
    with pytest.raises(sealstone.StoreError, match=r"not \ufffd\[31mnow.*REASON_NEW") as raised:
        connect(serve(Batch=refuse("REASON_NEW"))).put("key", "value")
    assert (type(raised.value), raised.value.reason) == (sealstone.StoreError, "REASON_NEW")


@pytest.mark.parametrize("reason", ["REASON_CLOSED", "REASON_NO_QUORUM", "REASON_NEW"])
def test_any_call_fails_over_from_a_store_that_is_unavailable(serve, server, connect, reason):
    first = serve(CompareAndSwap=refuse(reason, grpc.StatusCode.UNAVAILABLE))
    assert connect([first, server.url]).compare_and_swap("key", None, "value")


def test_a_lost_quorum_is_raised_before_a_shutdown_or_a_failed_connection(serve, dead, connect):
    reasons = ["REASON_NO_QUORUM", "REASON_CLOSED"]
    urls = [serve(Get=refuse(reason, grpc.StatusCode.UNAVAILABLE)) for reason in reasons]
    with pytest.raises(sealstone.NoQuorum):
        connect([*urls, f"http://{dead}"], retry_for=0.1).get("key")


def test_any_call_fails_over_from_a_server_with_no_store(serve, server, connect):
    assert connect([serve(), server.url]).compare_and_swap("key", None, "value")


def test_any_call_fails_over_from_a_sealed_server(serve, server, connect):
    words = "the server is sealed, until its owner runs `sealstone unseal`"
    sealed = serve(CompareAndSwap=lambda it: it.abort(grpc.StatusCode.UNAVAILABLE, words))
    assert connect([sealed, server.url]).compare_and_swap("key", None, "value")


def test_a_scan_that_ends_well_without_its_last_page_raises(serve, connect):
    page = wire.ScanResponse(entries=[wire.Entry(key=b"a")], heartbeat=HEARTBEAT)
    entries = connect(serve(Scan=lambda _: [page.SerializeToString()])).scan()
    assert next(entries) == (b"a", b"")
    with pytest.raises(sealstone.ConnectionFailed, match="incomplete"):
        next(entries)


@pytest.mark.parametrize("reply", [b"\xff", wire.GetResponse(value=b"1").SerializeToString()])
def test_a_reply_without_a_heartbeat_is_no_answer(serve, connect, reply):
    with pytest.raises(sealstone.ConnectionFailed, match="the reply is"):
        connect(serve(Get=lambda _: [reply])).get("key")
