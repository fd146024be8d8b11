// Keeps the console's pages fresh, and sends their forms to the API. Text is only ever set as text.
//
// data-live       An element, with an id, that is replaced by its namesake in a fresh copy of the page.
// data-open       A button that opens the dialog with this id, and fills it from the JSON in data-fill.
// data-request    The method and address that a form or a button calls. In a form, {name} stands for that field.
// data-question   Has a button ask first, with data-warning. It sends data-body.
// data-done       What to say afterwards, unless data-outcome names one of OUTCOMES. data-then is where to go.
// data-json       A field that holds an object. data-always is sent even if empty, as is what data-implies names.

/** @typedef {Record<string, any>} Json */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */

const REFRESH_MS = 2000;
const TOAST_MS = 5000;
const FOCUSABLE = "a[href], button";
/** This script is served beside the API, under whatever path prefix the broker has. */
const HOME = /** @type {HTMLScriptElement} */ (document.currentScript).src;

/** @param {number} count */
const messages = (count) => `${count.toLocaleString("en")} message${count === 1 ? "" : "s"}`;

/**
 * Ways to word an answer. One that throws keeps its form open.
 * @type {Record<string, (answer: Json) => string>}
 */
const OUTCOMES = {
  published({ routed }) {
    if (!routed) throw new Error("The message matched no binding, so it reached no queue.");
    return "The message is published.";
  },
  moved({ moved, stranded }) {
    const total = `Moved ${messages(Object.values(moved).reduce((sum, count) => sum + count, 0))}.`;
    const stayed = Object.entries(stranded).map(([why, count]) => `${messages(count)} stayed: ${why}.`);
    if (stayed.length > 0) throw new Error([total, ...stayed].join("\n"));
    return total;
  },
  cancelled: ({ cancelled }) => `Cancelled ${messages(cancelled)}.`,
  imported({ dry_run, imported, warnings }) {
    const counts = Object.entries(imported).map(([list, count]) => `${list.replace("_", " ")}: ${count}`);
    const verb = dry_run ? "Nothing was changed. It would import" : "Imported";
    return [`${verb} ${counts.join(", ") || "nothing"}.`, ...warnings].join("\n");
  },
};

/**
 * @param {ParentNode} within
 * @param {string} selector
 * @returns {HTMLElement[]}
 */
const all = (within, selector) => Array.from(within.querySelectorAll(selector));

/**
 * Hides the element while it has nothing to say.
 * @param {ParentNode} within
 * @param {string} selector
 * @param {string} text
 */
function say(within, selector, text) {
  for (const element of all(within, selector)) {
    element.textContent = text;
    element.hidden = text === "";
  }
}

async function fetchPage() {
  const response = await fetch(location.href);
  if (response.redirected) location.reload();
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function refresh() {
  const address = location.href;
  const page = await fetchPage().catch(() => null);
  for (const banner of all(document, "#offline")) banner.hidden = page !== null;
  if (!page || address !== location.href) return;
  for (const region of all(document, "[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (!fresh) location.reload();
    if (!fresh || fresh.isEqualNode(region)) continue;
    const focused = all(region, FOCUSABLE).indexOf(/** @type {HTMLElement} */ (document.activeElement));
    const scrolled = all(region, ".scroll").map((element) => element.scrollLeft);
    region.replaceWith(fresh);
    all(fresh, FOCUSABLE)[focused]?.focus({ preventScroll: true });
    for (const [index, element] of all(fresh, ".scroll").entries()) element.scrollLeft = scrolled[index] ?? 0;
  }
}

/** Leaves the page alone while it is hidden, or its reader is in the middle of something. */
async function keepFresh() {
  const isBusy = document.querySelector("dialog[open], main :active") || String(getSelection()) !== "";
  if (!document.hidden && !isBusy) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

/** @param {HTMLFormElement} form */
const fieldsOf = (form) => /** @type {Field[]} */ (all(form, "[name]"));

/** @param {Field} field */
function read(field) {
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  if (field instanceof HTMLInputElement && field.type === "number") return field.valueAsNumber;
  if (!("json" in field.dataset)) return field.value;
  try {
    const object = JSON.parse(field.value);
    if (object?.constructor !== Object) throw new Error("it must be an object");
    return object;
  } catch (error) {
    throw new Error(`${field.labels?.[0]?.firstChild?.textContent}: ${/** @type {Error} */ (error).message}`);
  }
}

/**
 * Sets a dotted path, unless it is set. Objects are merged.
 * @param {Json} object
 * @param {string} path
 * @param {any} value
 */
function put(object, path, value) {
  const [key, ...rest] = path.split(".");
  if (rest.length > 0) {
    object[key] ??= {};
    put(object[key], rest.join("."), value);
  } else {
    object[key] = typeof value === "object" ? { ...value, ...object[key] } : (object[key] ?? value);
  }
}

/**
 * @param {HTMLFormElement} form
 * @returns {[string, BodyInit]}
 */
function requestOf(form) {
  let request = form.dataset.request ?? "";
  const given = fieldsOf(form).filter((field) => field.value !== "" || "always" in field.dataset);
  /** @type {Json} */
  const body = {};
  for (const field of given) {
    const place = `{${field.name}}`;
    if (request.includes(place)) request = request.replace(place, encodeURIComponent(read(field)));
    else put(body, field.name, read(field));
  }
  for (const { dataset } of given) if (dataset.implies) put(body, dataset.implies, "");
  return [request, form.querySelector("[type=file]") ? new FormData(form) : JSON.stringify(body)];
}

/**
 * @param {string} request
 * @param {BodyInit | undefined} body
 * @returns {Promise<Json>}
 */
async function call(request, body) {
  const [method, address] = request.split(" ");
  // The browser would resolve these segments, and so call something else.
  if (/\/\.\.?(\/|\?|$)/.test(address)) throw new Error("A browser cannot address the names . and .., so use ctl.");
  const target = new URL(`.${address}`, HOME);
  const response = await fetch(target, { method, body, headers: { "X-Leveret-Console": "1" } }).catch(() => {
    throw new Error("The broker did not answer.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.reason ?? `The broker answered ${response.status}.`);
  return answer;
}

/**
 * Shows a refusal in the form. Success is shown there too if it has a place for it, and otherwise on a fresh page.
 * @param {HTMLFormElement} form
 * @param {DOMStringMap} after
 * @param {() => [string, BodyInit | undefined]} request
 */
async function submit(form, { done = "", outcome, then }, request) {
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  say(form, ".error, .report", "");
  try {
    const answer = await call(...request());
    const text = outcome ? OUTCOMES[outcome](answer) : done;
    if (!form.querySelector(".report")) {
      sessionStorage.setItem("toast", text);
      return then ? location.assign(then) : location.reload();
    }
    say(form, ".report", text);
  } catch (error) {
    say(form, ".error", /** @type {Error} */ (error).message);
    all(form, ".error")[0].scrollIntoView({ block: "center" });
  }
  form.ariaBusy = "false";
}

/**
 * An object's entries go to the fields below its name, and those that have none stay in its JSON.
 * @param {HTMLFormElement} form
 * @param {Json} values
 */
function fill(form, values) {
  /** @type {(name: string, value: any) => boolean} */
  const set = (name, value) => {
    const field = fieldsOf(form).find((one) => one.name === name);
    if (field) field.value = value;
    return value !== "" && field?.value === String(value);
  };
  for (const [name, value] of Object.entries(values)) {
    if (typeof value === "object") {
      const rest = Object.entries(value).filter(([key, inner]) => !set(`${name}.${key}`, inner));
      set(name, rest.length > 0 ? JSON.stringify(Object.fromEntries(rest)) : "");
    } else {
      set(name, value);
    }
  }
}

/** @param {string} id */
function showDialog(id) {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById(id));
  const form = /** @type {HTMLFormElement} */ (dialog.querySelector("form"));
  form.reset();
  say(form, ".error", "");
  dialog.showModal();
  return form;
}

/** @param {HTMLElement} button */
async function ask(button) {
  const { question = "", request = "", body } = button.dataset;
  const page = await fetchPage().catch(() => document);
  const same = all(page, "[data-question]").find(({ dataset }) => dataset.request === request && dataset.body === body);
  const form = showDialog("confirm");
  say(form, "h2", question);
  say(form, "#confirm-text", (same ?? button).dataset.warning ?? "");
  say(form, "[type=submit]", button.textContent ?? "");
  all(form, "[type=submit]")[0].className = button.matches(".danger") ? "primary danger" : "primary";
  form.onsubmit = (event) => {
    event.preventDefault();
    submit(form, button.dataset, () => [request, body]);
  };
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button) return;
  const { dataset } = button;
  if (dataset.open) fill(showDialog(dataset.open), JSON.parse(dataset.fill ?? "{}"));
  if (dataset.question) ask(button);
  if ("close" in dataset) button.closest("dialog")?.close();
  if ("themeSwitch" in dataset) switchTheme();
});

addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.request) return;
  event.preventDefault();
  submit(form, form.dataset, () => requestOf(form));
});

addEventListener("change", ({ target }) => {
  if (target instanceof HTMLSelectElement && "submit" in target.dataset) target.form?.submit();
});

let searching = 0;
addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.type === "search" && document.getElementById("rows"))) return;
  clearTimeout(searching);
  searching = setTimeout(() => {
    const address = new URL(location.href);
    address.searchParams.set("name", target.value);
    address.searchParams.delete("page");
    history.replaceState(null, "", address);
    refresh();
  }, 150);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || document.activeElement?.matches("input, textarea, select")) return;
  const [search] = all(document, "[type=search]");
  if (search) event.preventDefault();
  search?.focus();
});

addEventListener("DOMContentLoaded", () => {
  say(document, "#toast", sessionStorage.getItem("toast") ?? "");
  sessionStorage.removeItem("toast");
  setTimeout(() => say(document, "#toast", ""), TOAST_MS);
  // Pages that read messages have only the alarms as live, and are too costly to fetch for those alone.
  if (document.querySelector("[data-live]:not(#alarms)")) setTimeout(keepFresh, REFRESH_MS);
});

// Before the first paint, so that the page never flashes in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
