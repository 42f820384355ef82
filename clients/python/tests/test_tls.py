"""TLS, with and without a client's certificate."""

import subprocess

import pytest

import sealstone


@pytest.fixture
def url(site):
    """A server under mutual TLS, at which `ca/app` may write under `app/` and read `shared/`."""
    sealed = site.serve("--sealed")
    site.run("ca init ca")
    site.run("ca client ca app")
    at = f"--endpoint {sealed.url}"
    site.run(f"unseal {at} --ca ca --key-file key --create --insecure-skip-attestation")
    site.run(f"access grant ca/app write --prefix app/ {at} --identity ca/owner")
    site.run(f"access grant ca/app read --prefix shared/ {at} --identity ca/owner")
    return sealed.url


def test_a_client_has_its_rights_and_no_more(site, url, connect):
    db = connect(url, site.path / "ca/app")
    db.put("app/key", "value")
    assert db.transact(lambda tx: tx.get("app/key")) == b"value"
    with pytest.raises(sealstone.PermissionDenied):
        db.put("other", "value")
    site.run("ca client ca new")
    with pytest.raises(sealstone.PermissionDenied):
        connect(url, identity=str(site.path / "ca/new")).get("app/key")


def test_a_transaction_that_may_not_lock_its_reads_goes_on_without(site, url, connect):
    db, owner = connect(url, site.path / "ca/app"), connect(url, site.path / "ca/owner")
    runs = []

    def work(tx):
        runs.append(tx.get("shared/key"))
        tx.put("app/key", str(len(runs)))
        if len(runs) <= 8:
            owner.put("shared/key", str(len(runs)))

    db.transact(work)
    assert db.get("app/key") == b"9"


def test_each_side_refuses_a_stranger(site, url, connect):
    site.run("ca init other")
    ours, theirs = site.path / "ca/app", site.path / "other/owner"
    for options in [
        {"ca": ours / "ca.pem"},
        {"ca": ours / "ca.pem", "identity": theirs},
        {"ca": theirs / "ca.pem", "identity": ours},
    ]:
        with pytest.raises(sealstone.ConnectionFailed):
            connect(url, **options)


def test_a_sealed_server_is_not_trusted(site, connect):
    site.run("ca init ca")
    with pytest.raises(sealstone.ConnectionFailed, match="is sealed"):
        connect(site.serve("--sealed").url, site.path / "ca/owner")


def test_a_key_that_is_not_the_certificates_is_refused(site, dead, connect):
    site.run("ca init ca")
    site.run("ca client ca app")
    (site.path / "ca/owner/client.key").replace(site.path / "ca/app/client.key")
    with pytest.raises(sealstone.ConfigError, match=r"client\.key"):
        connect(f"https://{dead}", site.path / "ca/app")


def test_a_server_is_trusted_only_under_its_own_name(site, connect):
    openssl = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server "
        "-addext subjectAltName=DNS:localhost -keyout tls.key -out tls.pem"
    )
    subprocess.run(openssl.split(), cwd=site.path, check=True, capture_output=True)
    server = site.serve("--key-file key --create --tls-cert tls.pem --tls-key tls.key")
    ca = site.path / "tls.pem"
    assert connect(server.url.replace("127.0.0.1", "localhost"), ca=ca).keyspaces() == ["default"]
    with pytest.raises(sealstone.ConnectionFailed):
        connect(server.url, ca=ca)
