"""The console, and pages of other origins, in Chromium."""

import io
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from browser import Browser
from PIL import Image
from serving import KEY, Server, eventually, read
from support import Store

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

MARKUP = "<img src=x onerror=\"document.title='ran'\"> &amp; ü?#%.txt"
SCRIPT = b"<svg xmlns='http://www.w3.org/2000/svg'><script>document.title='ran'</script></svg>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("console") / "store")
    image = io.BytesIO()
    Image.new("RGB", (40, 30), "teal").save(image, "PNG")
    model = {"layer.weight": np.zeros((300, 7), np.float16), "<b>bias": np.zeros(7, np.float32)}
    objects = {"cats/a.png": image.getvalue(), "model.safetensors": safetensors.numpy.save(model)}
    objects |= {MARKUP: b"<h1>text</h1>", "../up.txt": b"dots", "secret/gone.txt": b"as it was"}
    objects |= {"bad.safetensors": b"\xff" * 20} | {f"many/{n:03}": b"" for n in range(250)}
    store.put({f"tw://data/{key}": data for key, data in objects.items()} | {"tw://other/a": b"1"})
    store.run("snapshot", "create", "tw://data", "v1")
    store.run("rm", "tw://data/secret/gone.txt")
    with Server(store) as server:
        yield server


def sign_in(browser, server, key=KEY, **size):
    page = browser.open(f"http://store.test:{server.port}/_console/", **size)
    for name, value in key.items():
        if name in KEY:
            page.run(f"document.getElementById('{name.replace('_', '-')}').value = {value!r}")
    page.click("Sign in")
    return page


def go(page, **place):
    page.run(f"location.hash = new URLSearchParams({json.dumps(place)}).toString()")


def test_browsing(browser, site):
    with sign_in(browser, site) as page:
        assert "data\n\t255\t" in page.text_with("data@v1")
        site.client().put_object(Bucket="data", Key="x.png", Body=SCRIPT, ContentType="text/html")
        page.wait("/Requests\\n\\d+\\/s/.test(document.body.innerText)")

        go(page, bucket="data")
        page.click("model.safetensors")
        text = page.text_with("layer.weight\tF16\t300 \u00d7 7\t4.1 KiB")
        assert "<b>bias\tF32" in text and "Parameters\n2.1 K" in text
        page.click("bad.safetensors")
        page.text_with("not a safetensors file")
        page.click(MARKUP)
        page.text_with("<h1>text</h1>")
        page.click("x.png")
        page.text_with("text/html")
        go(page, bucket="data", prefix="../", object="../up.txt")
        page.text_with("dots")
        go(page, bucket="data", prefix="cats/")
        page.wait("document.querySelector('.tile img')?.naturalWidth == 40")
        go(page, bucket="data", prefix="many/")
        page.click("Show more")
        page.text_with("249")
        go(page, bucket="data@v1", prefix="secret/")
        page.click("gone.txt")
        page.text_with("as it was")

        assert page.run("document.title") == "Tensorwell"
        assert page.events("Runtime.exceptionThrown") == []
        requests = [each["request"] for each in page.events("Network.requestWillBeSent")]
        assert all(each["url"].startswith(("http://store.test:", "data:")) for each in requests)
        assert "for+tests" not in json.dumps(requests)


def test_it_shows_only_what_the_key_may_read(browser, site):
    grants = ["--read", "tw://data/cats", "--read", "tw://data/model.safetensors"]
    key = site.store.json("keys", "add", *grants, "--write", "tw://other")
    overview = json.loads(site.ask("GET", "/_console/overview", key=key).body)
    [bucket] = overview["buckets"]
    assert {*bucket, *bucket["snapshots"][0]} == {"name", "places", "snapshots", "created"}
    for route in ["overview", "activity"]:
        assert site.ask("GET", f"/_console/{route}", key=False).status == 403

    with sign_in(browser, site, key | {"secret_key": "wrong"}) as page:
        page.text_with("is wrong")
    with sign_in(browser, site, key, width=380) as page:
        assert "other" not in page.text_with("may read a part")
        assert page.run("document.documentElement.scrollWidth") <= 380
        go(page, bucket="data@v1")
        text = page.text_with("cats/")
        assert "model.safetensors" in text and "secret" not in text
        go(page, bucket="data@v1", prefix="secret/", object="secret/gone.txt")
        assert "as it was" not in page.text_with("403")


def test_a_stored_page_cannot_reach_into_the_console(browser, site):
    s3 = site.client()
    s3.create_bucket(Bucket="web", ACL="public-read")
    s3.put_object(Bucket="web", Key="page", Body=b"<p>mine", ContentType="text/html")
    before = site.metric("requests_total", operation="Console")
    with browser.open(f"http://store.test:{site.port}/web/page") as page:
        page.run("void (window.other = open('/_console/'))")
        eventually(lambda: site.metric("requests_total", operation="Console") > before)
        # Until the console has loaded, the new window is blank, and is the opener's own.
        look = "(() => { try { return other.document.title } catch (e) { return e.name } })()"
        page.wait(look)
        assert page.run(look) == "SecurityError"
    # The console's mark opens no public object to other origins.
    reply = site.ask("GET", "/web/page?x-tensorwell-console", headers={"Origin": "null"}, key=False)
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, None)


def test_a_page_of_another_origin_uploads_once_cors_allows_it(browser, site):
    s3 = site.client(signature_version=None)
    s3.create_bucket(Bucket="uploads")
    put = s3.generate_presigned_url("put_object", {"Bucket": "uploads", "Key": "put"})
    form = s3.generate_presigned_post("uploads", "${filename}")
    send = f"fetch({put!r}, {{method: 'PUT', body: new Blob(['1'])}})"
    send += ".then((reply) => reply.headers.get('ETag'), (error) => error.name)"
    with browser.open(f"http://store.test:{site.port}/_health") as page:
        assert page.run(send) == "TypeError"
        rule = {"AllowedOrigins": ["http://store.test:*"], "AllowedMethods": ["PUT", "POST"]}
        rules = {"CORSRules": [rule | {"ExposeHeaders": ["ETag"]}]}
        s3.put_bucket_cors(Bucket="uploads", CORSConfiguration=rules)
        assert page.run(send) == s3.head_object(Bucket="uploads", Key="put")["ETag"]
        post = f"""const body = new FormData();
            Object.entries({json.dumps(form["fields"])}).forEach((each) => body.append(...each));
            body.append("file", new Blob(["2".repeat(3e6)]), "a; ü.txt");
            fetch({form["url"]!r}, {{method: "POST", body}}).then((reply) => reply.status)"""
        assert page.run(post) == 204
    assert read(s3, "uploads", "a; ü.txt") == b"2" * 3_000_000
