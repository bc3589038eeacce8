// Requests to the server. Each is an ordinary signed one, so the key's own rights decide.

const ADDRESS_SECONDS = 3600;
const PAGE_KEYS = 200;

// The key is kept nowhere else, so a reload signs out.
const session = { key: null, overview: null };

// A browser would drop "." and ".." from a path, so the slashes of such a key are escaped.
function pathOf(bucket, key) {
  const path = `${bucket}/${key}`;
  return "/" + (/\/\.\.?(\/|$)/.test(path) ? encode(path) : path.split("/").map(encode).join("/"));
}

function objectAddress(bucket, key, parameters = {}, seconds = ADDRESS_SECONDS) {
  return presign(session.key, "GET", pathOf(bucket, key), parameters, seconds);
}

const parseXml = (text) => new DOMParser().parseFromString(text, "application/xml");
const textOf = (parent, name) => parent.querySelector(name)?.textContent ?? "";

async function ask(method, path, parameters = {}, headers = {}) {
  const marked = { ...parameters, "x-tensorwell-console": "1" };
  const address = presign(session.key, method, path, marked, ADDRESS_SECONDS);
  const reply = await fetch(address, { method, headers, cache: "no-store" }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.ok) return reply;
  const refusal = parseXml(await reply.text());
  const message = textOf(refusal, "Message") || `The server answered ${reply.status}.`;
  throw Object.assign(new Error(message), { code: textOf(refusal, "Code") });
}

const askJson = async (route) => (await ask("GET", `/_console/${route}`)).json();

async function readRange(bucket, key, first, size) {
  const range = { Range: `bytes=${first}-${first + size - 1}` };
  return new Uint8Array(await (await ask("GET", pathOf(bucket, key), {}, range)).arrayBuffer());
}

async function describeObject(bucket, key) {
  const { headers } = await ask("HEAD", pathOf(bucket, key));
  const size = Number(headers.get("Content-Length"));
  return { key, size, modified: headers.get("Last-Modified"), headers };
}

async function listFolder(bucket, prefix, token) {
  const parameters = { "list-type": 2, prefix, delimiter: "/", "encoding-type": "url" };
  Object.assign(parameters, { "max-keys": PAGE_KEYS }, token && { "continuation-token": token });
  const page = parseXml(await (await ask("GET", "/" + encode(bucket), parameters)).text());
  const all = (name, convert) => Array.from(page.querySelectorAll(name), convert);
  return {
    folders: all("CommonPrefixes", (row) => decodeURIComponent(textOf(row, "Prefix"))),
    objects: all("Contents", (row) => ({
      key: decodeURIComponent(textOf(row, "Key")),
      size: Number(textOf(row, "Size")),
      modified: textOf(row, "LastModified"),
    })),
    token: textOf(page, "NextContinuationToken"),
  };
}

// Above the places that a key may read, it may not list. Those places are shown instead.
async function listPlaces(bucket, places, prefix) {
  const under = places.filter((place) => place.startsWith(prefix));
  const objects = await Promise.all(
    under
      .filter((place) => !place.endsWith("/"))
      .map((place) => describeObject(bucket, place).catch(() => null)),
  );
  const found = objects.filter(Boolean);
  const folders = under.filter((place) => !found.some((object) => object.key === place));
  return { folders: [...new Set(folders.map(asFolder))], objects: found, token: "" };
}

const asFolder = (place) => (place === "" || place.endsWith("/") ? place : place + "/");
