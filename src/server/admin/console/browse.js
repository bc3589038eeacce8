// A folder of a bucket or of a snapshot, a page of names at a time.

const THUMBNAIL_MAX_BYTES = 8 * 2 ** 20;

function breadcrumbs({ bucket, prefix }) {
  const parts = prefix.split("/").slice(0, -1);
  const crumb = (text, depth) => {
    const above = parts.slice(0, depth).map((part) => part + "/");
    return h("a", { href: linkTo({ bucket, prefix: above.join("") }) }, name(text));
  };
  const rest = parts.flatMap((part, i) => [h("span.slash", {}, "/"), crumb(part, i + 1)]);
  return h("h1", {}, crumb(bucket, 0), rest);
}

function snapshotChooser(place, bucket) {
  const option = (value, text) => h("option", { value, selected: value === place.bucket && "" }, text);
  const options = bucket.snapshots.map((each) => option(`${bucket.name}@${each.name}`, `Snapshot ${each.name}`));
  const onchange = (event) => (location.hash = linkTo({ ...place, bucket: event.target.value }));
  const now = bucket.places.length > 0 && option(bucket.name, "Current objects");
  return options.length > 0 && h("select", { onchange, "aria-label": "Snapshot" }, now, options);
}

function thumbnail(bucket, object) {
  const onerror = (event) => event.target.replaceWith(icon("image"));
  const shown = object.size <= THUMBNAIL_MAX_BYTES;
  const src = shown && objectAddress(bucket, object.key);
  return h("div.thumbnail", {}, shown ? h("img", { loading: "lazy", src, alt: "", onerror }) : icon("image"));
}

// Images become tiles, and all else rows.
function addPage(place, page, rows, tiles) {
  const { bucket, prefix } = place;
  const folder = prefix.slice(0, prefix.lastIndexOf("/") + 1);
  const label = (key) => name(key.slice(folder.length));
  for (const key of page.folders) {
    rows.add([h("a.entry", { href: linkTo({ bucket, prefix: key }) }, icon("folder"), label(key)), "", ""]);
  }
  for (const object of page.objects.filter(({ key, size }) => key !== folder || size > 0)) {
    const href = linkTo({ bucket, prefix, object: object.key });
    if (isImage(object.key)) {
      const caption = h("div.caption", {}, label(object.key), h("span.label", {}, size(object.size)));
      tiles.append(h("a.tile", { href }, thumbnail(bucket, object), caption));
    } else {
      const link = h("a.entry", { href }, icon("file"), label(object.key));
      rows.add([link, size(object.size), date(object.modified)]);
    }
  }
}

function folderContents(place, places) {
  const rows = table(["Name", ">Size", ">Modified"]);
  const [list, tiles, end] = [h("div.card.flush", { hidden: "" }, rows), h("div.tiles"), h("div.end")];
  const mayList = places.some((each) => place.prefix.startsWith(asFolder(each)));
  const load = async (token) => {
    end.replaceChildren(h("p.note", {}, "Loading…"));
    try {
      const page = mayList
        ? await listFolder(place.bucket, place.prefix, token)
        : await listPlaces(place.bucket, places, place.prefix);
      addPage(place, page, rows, tiles);
      list.hidden = rows.rows.length === 1;
      const empty = mayList ? "There is nothing here." : "This key may read nothing here.";
      end.replaceChildren(
        page.token ? h("button.button", { onclick: () => load(page.token) }, "Show more") : "",
        list.hidden && !tiles.firstChild ? h("p.note", {}, empty) : "",
      );
    } catch (error) {
      end.replaceChildren(problem(error));
    }
  };
  load();
  return [list, tiles, end];
}

function browsePage(place) {
  const [bucketName, snapshotName] = place.bucket.split("@");
  const bucket = session.overview.buckets.find((each) => each.name === bucketName);
  const shown = snapshotName ? bucket?.snapshots.find((each) => each.name === snapshotName) : bucket;
  if (!shown) return [problem(new Error("There is no such bucket or snapshot that this key may read."))];

  const cut = place.prefix.lastIndexOf("/") + 1;
  const onchange = (event) => {
    location.hash = linkTo({ bucket: place.bucket, prefix: place.prefix.slice(0, cut) + event.target.value });
  };
  const value = place.prefix.slice(cut);
  const finder = h("input", { type: "search", placeholder: "Names that start with…", value, onchange });
  const notes = [
    "objects" in shown && `${count(shown.objects)} objects and ${size(shown.bytes)} in the bucket`,
    snapshotName && `as of ${date(1000 * shown.created)}`,
  ];
  const title = h("div", {}, breadcrumbs(place), h("p.note", {}, notes.filter(Boolean).join(", ")));
  return [
    h("header.top", {}, title, h("div.actions", {}, finder, snapshotChooser(place, bucket))),
    ...folderContents(place, shown.places),
  ];
}
