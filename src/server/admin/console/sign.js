// Signature Version 4 in an address. Browsers offer SHA-256 only to pages that come by HTTPS or
// from localhost, so it is computed here.
"use strict";

const utf8 = (text) => new TextEncoder().encode(text);
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

// The constants are the first 32 bits of the fractions of the roots of the first primes.
const PRIMES = [];
for (let n = 2; PRIMES.length < 64; n++) {
  if (PRIMES.every((prime) => n % prime)) PRIMES.push(n);
}
const fraction = (number) => ((number % 1) * 2 ** 32) | 0;
const ROUND_CONSTANTS = PRIMES.map((prime) => fraction(Math.cbrt(prime)));
const FIRST_STATE = PRIMES.slice(0, 8).map((prime) => fraction(Math.sqrt(prime)));
const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

function compress(state, view, offset) {
  const w = new Int32Array(64);
  let [a, b, c, d, e, f, g, h] = state;
  for (let i = 0; i < 64; i++) {
    if (i < 16) {
      w[i] = view.getInt32(offset + 4 * i);
    } else {
      const [x, y] = [w[i - 15], w[i - 2]];
      const mixed = (rotate(x, 7) ^ rotate(x, 18) ^ (x >>> 3)) + w[i - 16] + w[i - 7];
      w[i] = mixed + (rotate(y, 17) ^ rotate(y, 19) ^ (y >>> 10));
    }
    const choice = (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g));
    const majority = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    const sum = h + choice + ROUND_CONSTANTS[i] + w[i];
    [a, b, c, d, e, f, g, h] = [(sum + majority) | 0, a, b, c, (d + sum) | 0, e, f, g];
  }
  return [a, b, c, d, e, f, g, h].map((word, i) => (word + state[i]) | 0);
}

function sha256(bytes) {
  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  const view = new DataView(padded.buffer);
  padded.set(bytes);
  padded[bytes.length] = 0x80;
  view.setUint32(padded.length - 4, 8 * bytes.length);
  let state = FIRST_STATE;
  for (let offset = 0; offset < padded.length; offset += 64) state = compress(state, view, offset);
  state.forEach((word, i) => view.setInt32(4 * i, word));
  return padded.slice(0, 32);
}

function hmac(key, text) {
  const block = new Uint8Array(64);
  block.set(key.length > 64 ? sha256(key) : key);
  const hashAfter = (pad, bytes) => sha256([...block.map((byte) => byte ^ pad), ...bytes]);
  return hashAfter(0x5c, hashAfter(0x36, utf8(text)));
}

const percent = (character) => "%" + character.charCodeAt(0).toString(16).toUpperCase();
const encode = (text) => encodeURIComponent(text).replace(/[!'()*]/g, percent);

// Signatures go by the server's clock, so the browser's may be wrong.
const CLOCK_OFFSET_MS = 1000 * Number(document.documentElement.dataset.now) - Date.now();

function presign(key, method, path, parameters, seconds) {
  const time = new Date(Date.now() + CLOCK_OFFSET_MS).toISOString().replace(/[-:]|\.\d+/g, "");
  const scope = `${time.slice(0, 8)}/us-east-1/s3/aws4_request`;
  const all = {
    ...parameters,
    "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
    "X-Amz-Credential": `${key.id}/${scope}`,
    "X-Amz-Date": time,
    "X-Amz-Expires": seconds,
    "X-Amz-SignedHeaders": "host",
  };
  const query = Object.keys(all)
    .sort()
    .map((name) => `${name}=${encode(all[name])}`)
    .join("&");
  const request = [method, path, query, `host:${location.host}\n`, "host", "UNSIGNED-PAYLOAD"];
  const text = ["AWS4-HMAC-SHA256", time, scope, hex(sha256(utf8(request.join("\n"))))].join("\n");
  const signature = hex(hmac(scope.split("/").reduce(hmac, utf8("AWS4" + key.secret)), text));
  return `${location.protocol}//${location.host}${path}?${query}&X-Amz-Signature=${signature}`;
}
