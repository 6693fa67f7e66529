"""The sandbox's one way out. Every server here is the test's own, on loopback."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import http.server
import json
import socket
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

import tackroom
from tackroom._sandbox.proxy import Proxy
from tackroom.testing import FakeAgent, Say, Shell
from tests.fuzzing import cases, fuzzer
from tests.sandbox.rig import confined

pytestmark = pytest.mark.usefixtures("no_leftovers")
GET = "python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())' {} 2>&1 | tail -1"


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Our proxy takes `*.local.test` for this machine, and finds no other name."""
    real = socket.getaddrinfo

    def look_up(host, *more, **how):
        if str(host).endswith(".local.test") or host in ("127.0.0.1", "localhost"):
            return real("127.0.0.1", *more, **how)
        raise socket.gaierror(socket.EAI_NONAME, "There is no such name")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)


@pytest.fixture
def site(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append((self.requestline, self.headers["Proxy-Authorization"]))

        def translate_path(self, path):  # As a proxy, it is asked for whole addresses.
            return super().translate_path(path.removeprefix("http://far.test"))

        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.rfile.readline().upper())

    (folder := tmp_path / "site").mkdir()
    (folder / "page").write_text("hello")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.folder, server.port, server.asked = folder, server.server_address[1], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def through(proxy, data):
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        with contextlib.closing(writer):
            writer.write(data)
            if not data.startswith(b"GET"):
                writer.write_eof()
            return await reader.read()


async def test_pip_and_npm_reach_their_index_and_nothing_else(repo, site):
    index = f"http://index.local.test:{site.port}"
    (site.folder / "simple/hay").mkdir(parents=True)
    with zipfile.ZipFile(site.folder / "simple/hay/hay-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hay.py", "print('baled')")
        wheel.writestr("hay-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hay\nVersion: 1\n")
        wheel.writestr("hay-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("hay-1.dist-info/RECORD", "")
    (site.folder / "package").mkdir()
    (site.folder / "package/package.json").write_text('{"name": "oats", "version": "1.0.0"}')
    with tarfile.open(tarball := site.folder / "oats.tgz", "w:gz") as archive:
        archive.add(site.folder / "package", "package")
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    project = {"name": "stable", "dependencies": {"oats": "1.0.0"}}
    oats = {"version": "1.0.0", "resolved": f"{index}/oats.tgz", "integrity": integrity}
    (repo / "package.json").write_text(json.dumps(project))
    lock = {"lockfileVersion": 3, "packages": {"": project, "node_modules/oats": oats}}
    (repo / "package-lock.json").write_text(json.dumps(lock))
    (Path.home() / ".npmrc").write_text(f"registry={index}\nproxy=http://127.0.0.1:9\nupdate-notifier=false\n")
    (Path.home() / ".pip").mkdir()
    settings = f"index-url = {index}/simple\ntrusted-host = index.local.test\ndisable-pip-version-check = 1"
    (Path.home() / ".pip/pip.conf").write_text(f"[global]\n{settings}\n")

    async with confined(repo, network=["index.local.test", f"127.0.0.1:{site.port}"]) as run:
        code, said = await run(f"{sys.executable} -m pip install -q --target lib hay && python3 lib/hay.py")
        assert code == 0 and said.endswith("baled"), said
        code, said = await run("npm ci --no-audit --no-fund && ls node_modules")
        assert code == 0 and "\noats" in said, said
        assert await run(GET.format(f"http://127.0.0.1:{site.port}/page")) == (0, "hello")
        assert "403" in (await run(GET.format(f"http://other.local.test:{site.port}/page")))[1]
    assert len(run.notices) == 1


async def test_a_refused_host_is_one_notice_that_names_the_setting(repo, site):
    hosts = ["elsewhere.test", "elsewhere.test", f"index.local.test:{site.port}"]
    fake, events = FakeAgent([Shell(";".join(GET.format(f"http://{host}/page") for host in hosts)), Say("Done.")]), []
    sandbox = tackroom.Sandbox(network=["*.local.test"])
    await tackroom.run(fake, "Go", cwd=repo, permissions="edit", sandbox=sandbox, on_event=events.append)
    unlisted, local = (event.text for event in events if isinstance(event, tackroom.Notice))
    assert "elsewhere.test:80" in unlisted and "`network`" in unlisted
    assert "leads to this machine" in local and "list 127.0.0.1 in `network`" in local
    assert site.asked == []


@pytest.mark.parametrize("host", ["a.local.test", "localhost", "127.0.0.1"])
async def test_no_wildcard_reaches_this_machine_even_by_way_of_the_users_proxy(site, host):
    refusals, env = [], {"HTTPS_PROXY": f"127.0.0.1:{site.port}"}
    request = f"CONNECT {host}:{site.port} HTTP/1.0\r\n\r\n".encode()
    assert (await through(Proxy(["*"], env, refusals.append), request)).startswith(b"HTTP/1.1 403")
    assert len(refusals) == 1 and site.asked == []


async def test_requests_go_on_through_the_users_proxy_with_its_login(site):
    address = f"http://me:p%40ss@127.0.0.1:{site.port}"
    env = {"http_proxy": address, "HTTPS_PROXY": address, "no_proxy": "near.test"}
    proxy, login = Proxy(["*.test", "localhost"], env, print), "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert (await through(proxy, b"GET http://far.test/page HTTP/1.1\r\nHost: other\r\n\r\n")).endswith(b"hello")
    assert (await through(proxy, b"CONNECT far.test:443 HTTP/1.0\r\n\r\nneigh\n")).endswith(b"\r\n\r\nNEIGH\n")
    assert b"502" in await through(proxy, b"CONNECT near.test:443 HTTP/1.0\r\n\r\n")
    assert (await through(proxy, b"GET http://localhost:%d/page HTTP/1.0\r\n\r\n" % site.port)).endswith(b"hello")
    assert site.asked == [
        ("GET http://far.test/page HTTP/1.1", login),
        ("CONNECT far.test:443 HTTP/1.1", login),
        ("GET /page HTTP/1.1", None),
    ]


class Written(bytearray):
    """The writing half of a connection that leads nowhere."""

    write, closed = bytearray.extend, False

    def close(self):
        self.closed = True

    def can_write_eof(self):
        return False

    async def drain(self):
        await asyncio.sleep(0)


def reading(data):
    reader = asyncio.StreamReader()
    reader.feed_data(data)
    reader.feed_eof()
    return reader


@fuzzer
async def test_no_request_however_garbled_reaches_another_host_or_breaks_the_proxy(monkeypatch):
    reached, sent = set(), []

    async def look_up(host, port, **how):
        reached.add((host.lower().rstrip("."), port))
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("192.0.2.1", port))]

    async def connect(host, port, **how):
        assert host in ("192.0.2.1", "proxy.test")
        sent.append(Written())
        return reading(garbled([b"HTTP/1.1 ", b"200 ", b"OK", b"\r\n", b"\r\n"])), sent[-1]

    def garbled(parts):
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(parts))
            parts[at : at + (rng.random() < 0.1)] = [rng.choice(odd) if rng.random() < 0.9 else rng.randbytes(2)]
        return b"".join(parts)

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    monkeypatch.setattr(asyncio, "open_connection", connect)
    odd = [*(bytes([each]) for each in b"@:/\\#?[]%.* \t\0\xff"), b"bad.test", b"\r\n", b"%2e", b":99999", b":0"]
    odd += [b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n", b"Expect: 100-continue\r\n", b"x" * 70_000]
    another = b"GET http://bad.test/smuggled HTTP/1.1\r\nHost: bad.test\r\n\r\n"
    for rng in cases(3000):
        sent.clear()
        parts = rng.choice([[b"CONNECT ", b"good.test", b":443"], [b"GET ", b"http://", b"good.test", b"/a"]])
        request = garbled([*parts, b" HTTP/1.1\r\n", b"Host: ", b"bad.test", b"\r\n", b"\r\n", another])
        env, writer = rng.choice([{}, {"ALL_PROXY": "proxy.test:3128"}]), Written()
        await Proxy(["good.test:80", "good.test:443"], env, lambda text: None).serve(reading(request), writer)

        assert writer.closed and all(each.closed for each in sent), rng.name
        assert sent or writer[:12] in (b"HTTP/1.1 400", b"HTTP/1.1 403"), rng.name
        if sent and not request.startswith(b"CONNECT "):  # What goes through a tunnel is the listed host's to read.
            assert b"\r\nhost: bad.test" not in sent[0].lower(), rng.name
    assert reached == {("good.test", 80), ("good.test", 443)}
