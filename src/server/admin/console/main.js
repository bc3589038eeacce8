// Signing in, and showing the page that the address's fragment names.

const brand = () => h("div.brand", {}, icon("logo"), "Tensorwell");

function showSignIn() {
  Object.assign(session, { key: null, overview: null, shown: null });
  const id = h("input", { id: "access-key", required: "", autocomplete: "username" });
  const secret = h("input", { id: "secret-key", required: "", type: "password" });
  const message = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    session.key = { id: id.value.trim(), secret: secret.value };
    try {
      session.overview = await askJson("overview");
    } catch (error) {
      const wrong = ["InvalidAccessKeyId", "SignatureDoesNotMatch"].includes(error.code);
      message.replaceChildren(problem(wrong ? new Error("The key or its secret is wrong.") : error));
      session.key = null;
      return;
    }
    show();
    watchActivity(session.key);
  };
  const fields = [h("label", {}, "Access key", id), h("label", {}, "Secret key", secret)];
  const note = h("p.note", {}, "The secret stays in this tab. It is neither sent nor stored.");
  const submit = h("button.button.primary", {}, "Sign in");
  document.body.replaceChildren(h("form.card.sign-in", { onsubmit }, brand(), fields, message, submit, note));
  id.focus();
}

function sidebar(place) {
  const { buckets, expires } = session.overview;
  const current = place.bucket.split("@")[0];
  const link = (kind, text, bucket) =>
    h("a.entry", { href: linkTo({ bucket }), "aria-current": bucket === current && "page" }, icon(kind), text);
  const links = buckets.map((bucket) => link("bucket", h("span", {}, bucket.name), bucket.name));
  const footer = h(
    "footer",
    {},
    name(session.key.id),
    expires && h("span.label", {}, `Expires ${date(expires)}`),
    h("button.button", { onclick: showSignIn }, "Sign out"),
  );
  const heading = h("span.label", {}, "Buckets");
  return h("nav", {}, brand(), link("overview", "Overview", ""), heading, h("div.links", {}, links), footer);
}

function currentPlace() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(["bucket", "prefix", "object"].map((part) => [part, fragment.get(part) ?? ""]));
}

// Opening or closing an object leaves its folder as it is, with the pages that have been loaded.
const isShown = (place) => session.shown === linkTo({ ...place, object: "" });

function show() {
  const place = currentPlace();
  if (!isShown(place)) {
    session.shown = linkTo({ ...place, object: "" });
    const page = place.bucket ? browsePage(place) : overviewPage();
    document.body.replaceChildren(sidebar(place), h("main", {}, page));
  }
  document.querySelector(".panel")?.remove();
  if (place.bucket && place.object) document.body.append(objectPanel(place));
}

onhashchange = async () => {
  const { key } = session;
  if (key && !isShown(currentPlace())) {
    const fresh = await askJson("overview").catch(() => session.overview);
    if (session.key === key) session.overview = fresh;
  }
  if (key && session.key === key && session.overview) show();
};

showSignIn();
