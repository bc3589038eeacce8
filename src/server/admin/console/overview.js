// The first page: usage, live throughput, buckets and snapshots.

const CHART_SECONDS = 60;
const [CHART_WIDTH, CHART_HEIGHT] = [600, 150];

// The rates between each two readings of the server's counters.
const activity = { previous: null, rates: [], draw: () => {} };

async function watchActivity(key) {
  while (session.key === key) {
    const now = document.hidden ? null : await askJson("activity").catch(() => null);
    const before = activity.previous;
    if (now && before && now.seconds > before.seconds && now.requests >= before.requests) {
      const rate = (field) => Math.max(now[field] - before[field], 0) / (now.seconds - before.seconds);
      const rates = { sent: rate("sent"), received: rate("received"), requests: rate("requests") };
      activity.rates = [...activity.rates, rates].slice(-CHART_SECONDS - 1);
    }
    activity.previous = now;
    activity.draw();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function curve(field, top) {
  const x = (i) => CHART_WIDTH * (1 - (activity.rates.length - 1 - i) / CHART_SECONDS);
  const points = activity.rates.map((rates, i) => `${x(i)},${CHART_HEIGHT * (1 - rates[field] / top)}`);
  const closed = [`${x(0)},${CHART_HEIGHT}`, ...points, `${CHART_WIDTH},${CHART_HEIGHT}`];
  return svg("g", { class: field }, svg("polygon", { points: closed }), svg("polyline", { points }));
}

function throughput() {
  const [legend, scale] = [h("div.legend"), h("div.scale.label")];
  const viewBox = `0 0 ${CHART_WIDTH} ${CHART_HEIGHT}`;
  const chart = svg("svg", { class: "chart", viewBox, preserveAspectRatio: "none" });
  activity.draw = () => {
    const last = activity.previous && activity.rates.at(-1);
    const entry = (kind, label, text) =>
      h(`div.${kind}`, {}, h("span.label", {}, label), h("strong", {}, last ? text(last) : "–"));
    legend.replaceChildren(
      entry("sent", "Read", (rates) => `${size(rates.sent)}/s`),
      entry("received", "Written", (rates) => `${size(rates.received)}/s`),
      entry("requests", "Requests", (rates) => `${count(Math.round(rates.requests))}/s`),
      entry("connections", "Connections", () => count(activity.previous.connections)),
    );
    const peak = Math.max(2 ** 20, ...activity.rates.flatMap((rates) => [rates.sent, rates.received]));
    const top = 2 ** Math.ceil(Math.log2(peak));
    const rule = (y) => svg("line", { x2: CHART_WIDTH, y1: y, y2: y });
    chart.replaceChildren(...[0, CHART_HEIGHT / 2, CHART_HEIGHT].map(rule), curve("received", top), curve("sent", top));
    scale.replaceChildren(...[top, top / 2, 0].map((value) => h("span", {}, `${size(value)}/s`)));
  };
  activity.draw();
  const times = h("div.times.label", {}, h("span", {}, "A minute ago"), h("span", {}, "Now"));
  return section("Throughput", legend, h("div.plot", {}, scale, chart, times));
}

// Totals are there only for what the key may read whole.
const totalsOf = (each) => ("objects" in each ? [count(each.objects), size(each.bytes)] : ["–", "–"]);

function bucketTable(buckets) {
  const largest = Math.max(...buckets.map((bucket) => bucket.bytes ?? 0));
  const row = (bucket) => [
    h("a.entry", { href: linkTo({ bucket: bucket.name }) }, icon("bucket"), bucket.name),
    ...totalsOf(bucket),
    bucket.quota ? size(bucket.quota) : "–",
    bucket.versions ? size(bucket.version_bytes) : "–",
    "objects" in bucket ? bar(bucket.bytes / largest) : h("span.note", {}, "This key may read a part"),
  ];
  const headings = ["Name", ">Objects", ">Size", ">Quota", ">Old versions", ""];
  return buckets.length > 0
    ? table(headings, buckets.map(row))
    : h("p.note", {}, "There is no bucket that this key may read.");
}

function snapshotTable(buckets) {
  const rows = buckets.flatMap((bucket) =>
    bucket.snapshots.toReversed().map((each) => {
      const whole = `${bucket.name}@${each.name}`;
      const link = h("a.entry", { href: linkTo({ bucket: whole }) }, whole);
      return [link, ...totalsOf(each), date(1000 * each.created)];
    }),
  );
  return rows.length > 0
    ? table(["Name", ">Objects", ">Size", ">Taken"], rows)
    : h("p.note", {}, "There are none. ", h("code", {}, "tensorwell snapshot create"), " takes one.");
}

function overviewPage() {
  const { buckets, disk } = session.overview;
  const sum = (field) => buckets.reduce((total, bucket) => total + (bucket[field] ?? 0), 0);
  const known = buckets.length === 0 || buckets.some((bucket) => "objects" in bucket);
  const figures = [
    figure("Buckets", count(buckets.length)),
    figure("Objects", known ? count(sum("objects")) : "–"),
    figure("Stored", known ? size(sum("bytes")) : "–"),
    figure("Free on disk", size(disk.free), bar(1 - disk.free / disk.total)),
  ];
  return [
    h("header.top", {}, h("h1", {}, "Overview")),
    h("div.figures", {}, figures),
    throughput(),
    section("Buckets", bucketTable(buckets)),
    section("Snapshots", snapshotTable(buckets)),
  ];
}
