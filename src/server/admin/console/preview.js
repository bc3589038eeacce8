// The panel that shows one object. Its bytes become only text, an <img>, or sound and video.

const TEXT_BYTES = 64 * 1024;
const IMAGE_MAX_BYTES = 32 * 2 ** 20;
const HEADER_MAX_BYTES = 100e6;
const TENSOR_ROWS = 500;
const SHARE_SECONDS = 24 * 3600;

const isImage = (key) => /\.(jpe?g|png|gif|webp|avif|bmp)$/i.test(key);

async function readTensors(bucket, object) {
  const start = object.size >= 10 ? await readRange(bucket, object.key, 0, 8) : new Uint8Array(8);
  const length = Number(new DataView(start.buffer).getBigUint64(0, true));
  const damaged = new Error("This is not a safetensors file: its header cannot be read.");
  if (length < 2 || length > Math.min(HEADER_MAX_BYTES, object.size - 8)) throw damaged;
  const text = new TextDecoder().decode(await readRange(bucket, object.key, 8, length));
  try {
    return Object.entries(JSON.parse(text))
      .filter(([key]) => key !== "__metadata__")
      .map(([key, { dtype, shape, data_offsets }]) => ({
        key,
        dtype: String(dtype),
        shape: shape.join(" × ") || "scalar",
        values: shape.reduce((product, length) => product * length, 1),
        bytes: data_offsets[1] - data_offsets[0],
      }))
      .sort((a, b) => a.key.localeCompare(b.key, "en", { numeric: true }));
  } catch {
    throw damaged;
  }
}

async function showTensors(bucket, object) {
  const tensors = await readTensors(bucket, object);
  const rows = h("div.tensors");
  const show = (text) => {
    const found = tensors.filter((tensor) => tensor.key.includes(text));
    const cells = (t) => [name(t.key), h("span.tag", {}, t.dtype), t.shape, size(t.bytes)];
    const more = found.length - TENSOR_ROWS;
    rows.replaceChildren(
      table(["Tensor", "Type", ">Shape", ">Size"], found.slice(0, TENSOR_ROWS).map(cells)),
      more > 0 ? h("p.note", {}, `${count(more)} more. Type a part of a name to find one.`) : "",
    );
  };
  show("");
  const values = tensors.reduce((sum, tensor) => sum + tensor.values, 0);
  return [
    h("div.figures", {}, figure("Tensors", count(tensors.length)), figure("Parameters", amount(values))),
    h("input", { type: "search", placeholder: "Find a tensor", oninput: (e) => show(e.target.value) }),
    rows,
  ];
}

async function showText(bucket, object) {
  const bytes = await readRange(bucket, object.key, 0, Math.min(object.size, TEXT_BYTES));
  if (bytes.includes(0)) return [h("p.note", {}, "There is no preview of this kind of object.")];
  const note = object.size > TEXT_BYTES && h("p.note", {}, `These are its first ${size(TEXT_BYTES)}.`);
  return [h("pre", {}, new TextDecoder().decode(bytes)), note];
}

const media = (tag) => (bucket, object) => [
  h(`${tag}.media`, { src: objectAddress(bucket, object.key), controls: "", alt: "" }),
];

// The first that fits is taken.
const PREVIEWS = [
  [(object) => object.size === 0, () => [h("p.note", {}, "This object is empty.")]],
  [(object) => /\.safetensors$/i.test(object.key), showTensors],
  [(object) => isImage(object.key) && object.size <= IMAGE_MAX_BYTES, media("img")],
  [(object) => /\.(wav|mp3|flac|ogg|opus|m4a)$/i.test(object.key), media("audio")],
  [(object) => /\.(mp4|webm)$/i.test(object.key), media("video")],
  [() => true, showText],
];

function showFacts(bucket, object) {
  const facts = [
    ["Address", `tw://${bucket}/${object.key}`],
    ["Size", `${size(object.size)} (${count(object.size)} bytes)`],
    ["Modified", date(object.modified)],
    ["Type", object.headers.get("Content-Type")],
    ["ETag", object.headers.get("ETag")?.replaceAll('"', "")],
    ...[...object.headers]
      .filter(([header]) => header.startsWith("x-amz-meta-"))
      .map(([header, value]) => [header.slice("x-amz-meta-".length), value]),
  ];
  return h("dl", {}, facts.flatMap(([term, text]) => [h("dt", {}, term), h("dd", {}, name(text ?? ""))]));
}

function showActions(bucket, key) {
  const saved = {
    "response-content-disposition": `attachment; filename*=UTF-8''${encode(key.split("/").pop())}`,
  };
  // It is signed at the click, since the panel may stay open for longer than an address holds.
  const onclick = (event) => (event.target.href = objectAddress(bucket, key, saved));
  const download = h("a.button.primary", { href: objectAddress(bucket, key, saved), onclick }, "Download");
  const actions = h("div.actions", {}, download);
  const share = (event) => {
    const value = objectAddress(bucket, key, saved, SHARE_SECONDS);
    const field = h("input", { readonly: "", value, "aria-label": "Link" });
    event.target.replaceWith(field);
    field.select();
  };
  actions.append(h("button.button", { onclick: share }, "Make a link for 24 hours"));
  return actions;
}

function objectPanel(place) {
  const { bucket, object: key } = place;
  const close = h("a.close", { href: linkTo({ ...place, object: "" }), title: "Close" }, icon("close"));
  const panel = h("aside.panel", {}, h("header", {}, h("h2", {}, name(key.split("/").pop())), close));
  const fill = async () => {
    const object = await describeObject(bucket, key);
    panel.append(showFacts(bucket, object), showActions(bucket, key));
    build(panel, {}, await PREVIEWS.find(([fits]) => fits(object))[1](bucket, object));
  };
  fill().catch((error) => panel.append(problem(error)));
  return panel;
}
