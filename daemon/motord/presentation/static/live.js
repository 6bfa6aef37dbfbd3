// Polls the service to refresh the page, and marks the page as stale when polling fails.
"use strict";

const STALE_AFTER_MS = 4000;
let lastResponseMs = Date.now();

async function fetchResponse(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(8000) });
  if (!response.ok) throw new Error(`${url}: ${response.status}`);
  return response;
}

async function runPeriodically(delayMs, task) {
  await task().catch((error) => console.warn(error));
  setTimeout(runPeriodically, delayMs, delayMs, task);
}

// Updates only the DOM nodes that differ, to preserve focus, text selection and clicks in progress.
function patchNode(oldNode, newNode) {
  if (oldNode.isEqualNode(newNode)) return;
  if (!oldNode.cloneNode().isEqualNode(newNode.cloneNode())) return oldNode.replaceWith(newNode);
  const [oldChildren, newChildren] = [[...oldNode.childNodes], [...newNode.childNodes]];
  newChildren.forEach((child, i) => (oldChildren[i] ? patchNode(oldChildren[i], child) : oldNode.append(child)));
  oldChildren.slice(newChildren.length).forEach((child) => child.remove());
}

async function refreshText() {
  const html = await (await fetchResponse(location.href)).text();
  const newDocument = new DOMParser().parseFromString(html, "text/html");
  for (const element of newDocument.querySelectorAll("[data-live]")) {
    patchNode(document.getElementById(element.id), element);
  }
  document.title = newDocument.title;
  lastResponseMs = Date.now();
  updateStaleBanner();
}

function updateStaleBanner() {
  const ageMs = Date.now() - lastResponseMs;
  const stale = ageMs > STALE_AFTER_MS;
  const banner = document.getElementById("offline");
  if (stale && banner.hidden) {
    const since = document.getElementById("updated").textContent;
    banner.textContent = `Stale: motord has not responded since ${since}. All data below is out of date.`;
    document.title = `Stale · ${document.title}`;
  }
  banner.hidden = !stale;
  document.body.classList.toggle("stale", stale);
}

async function refreshCharts(url, sections, maxAgeS) {
  if (document.hidden) return;
  const markExpired = (isExpired) => sections.forEach((id) => document.getElementById(id).classList.toggle("expired", isExpired));
  try {
    const response = await fetchResponse(url);
    drawSections(await response.json());
    markExpired(response.headers.get("Age") > maxAgeS);
  } catch (error) {
    markExpired(true);
    throw error;
  }
}

setTimeout(runPeriodically, 1000, 1000, refreshText);
setInterval(updateStaleBanner, 500);

const span = document.getElementById("span");
if (span) {
  const refreshTrends = () => refreshCharts(`trends${location.search}&span=${span.value}`, ["trends"], 60);
  runPeriodically(1000, () => refreshCharts(`plots${location.search}`, ["evidence", "spectra", "signals"], 10));
  runPeriodically(10000, refreshTrends);
  span.addEventListener("change", refreshTrends);
  document.addEventListener("visibilitychange", refreshTrends);
}
