// All that a page shows is named in the address's fragment, such as #/queue/team-a/default?from=50, so any view is a link.

const NAMESPACED = ["queue", "workload"];

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @returns {Route} */
export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, ...rest] = path.split("/").map(decode);
  const namespace = NAMESPACED.includes(page) ? (rest.shift() ?? "") : "";
  const params = Object.fromEntries(new URLSearchParams(query));
  return { page: page || "overview", namespace, name: rest.join("/"), params };
}

/**
 * A link keeps the moment of a simulation that is being shown.
 * @param {Link} link
 * @param {Params} params
 */
export function href({ page, namespace = "", name = "" }, params = {}) {
  const segments = [page, namespace, ...name.split("/")].filter(Boolean);
  const at = /[?&]at=(\d+)/.exec(location.hash)?.[1];
  const query = new URLSearchParams(Object.entries({ at: at ?? "", ...params }).filter(([, value]) => value));
  return `#/${segments.map(encodeURIComponent).join("/")}${query.size ? `?${query}` : ""}`;
}

/**
 * Changes parameters of the page that is open, without a new entry in the browser's history. An empty one is removed.
 * @param {Params} changes
 */
export function adjust(changes) {
  const route = current();
  location.replace(href(route, { ...route.params, ...changes }));
}

/** @param {Link} link */
export function go(link) {
  location.hash = href(link);
}

/** @param {Link} link */
export function title({ page, namespace, name }) {
  return page === "queue" ? `${namespace}/${name}` : (name ?? "");
}
