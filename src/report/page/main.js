// Puts the page together.

const report = JSON.parse(byId("data").textContent);
const isLayout = report.source === "layout";

// A layout may count an access for its field and again for its blob, so blobs share only with blobs.
function leaveOutFields() {
  const fieldCost = sum(report.fields.map((field) => field.reads + field.writes));
  for (const part of [...report.regions, ...report.objects])
    part.cost_share = part.origin === "field" ? 0 : part.cost / (report.cost - fieldCost || 1);
}

function showHeader() {
  const { tiering } = report;
  document.title = `membound report: ${shortened(report.command || report.source, 80)}`;
  byId("command").textContent = shortened(report.command, 160);
  const second = report.finding.lastIndexOf(". Of ");
  byId("finding").textContent = second < 0 ? report.finding : report.finding.slice(0, second + 1);
  byId("concentration-finding").textContent = second < 0 ? "" : report.finding.slice(second + 2);
  byId("layout-advice").textContent = report.layout_advice;
  byId("layout-advice").hidden = !report.layout_advice;
  byId("verdict").textContent = tiering.reason;
  byId("verdict").classList.toggle("pays", tiering.pays === true);
  byId("verdict").hidden = byId("figures").hidden = isLayout;
  const judged = (bytes) => (tiering.pays === null ? "?" : sizeText(bytes));
  const figures = [
    ["Data", sizeText(tiering.footprint_bytes)],
    ["Hot", judged(tiering.hot_bytes)],
    ["Cold", judged(tiering.cold_bytes)],
    ["Idle, though not cold", judged(tiering.idle_bytes)],
    [`Samples, from ${shortened(report.source, 20)}`, countText(report.samples)],
    ["Duration", timeText(report.duration_ns)],
  ];
  byId("figures").append(...figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
  byId("summary").textContent = report.summary;
  byId("notes").append(...report.notes.map((note) => html("li", {}, note)));
}

function factsOf(part) {
  return [
    part.start && `${part.origin}${part.process ? ` in process ${part.process}` : ""}`,
    part.start && `${sizeText(part.bytes)} from ${addressText(part)}`,
    report.weight === "count" ? `${countText(part.cost)} ${report.cost_name}` : `${countText(part.samples)} samples`,
    part.samples === 0 && part.cost_share_most > 0 && `at most ${roughText(100 * part.cost_share_most)}% of the cost`,
    part.cost > 0 && part.store_cost !== null && `${shareText(part.store_cost / part.cost)} of the cost is stores`,
    part.tlb_miss_share > 0 && `${shareText(part.tlb_miss_share)} miss the TLB`,
    part.spacing > 1 && `addresses seen differ by multiples of ${countText(part.spacing)}`,
    part.latency?.saturated_share > 0 && `${shareText(part.latency.saturated_share)} filled the latency counter`,
  ].filter(Boolean).join(" · ");
}

// A region, an object, or the report itself for the whole run.
function showDetail(part) {
  byId("detail-section").hidden = part === report && (isLayout || !report.samples);
  byId("detail-title").textContent = part.title ?? "The whole run";
  byId("detail-reset").hidden = part === report;
  byId("detail-facts").textContent = factsOf(part);
  const card = (title, content) => html("div", { class: title.startsWith("Code") ? "wide" : "" }, html("h3", {}, title), content);
  const list = (title, rows) => rows.length > 0 && card(title, shareList(rows));
  const latencies = Object.entries({
    total: "Total latency", memory: "Latency from memory", issue: "Issue latency", translation: "Translation latency",
  }).filter(([key]) => part.latency?.[key]);
  const bins = Math.max(16, ...latencies.map(([key]) => part.latency[key].shares.length));
  byId("detail").replaceChildren(...[
    list("Code, by cost", part.sites.map((site) => [site.title, site.share])),
    list("Threads, by cost", part.threads.slice(0, 8).map((thread) => [threadText(thread), thread.cost / (part.cost || 1)])),
    list("Served by", Object.entries(part.levels ?? {}).map(([name, count]) => [name, count / part.samples, levelColour(name)])),
    ...latencies.map(([key, title]) => card(`${title}, in cycles`, latencyChart(part.latency[key], bins))),
  ].filter(Boolean));
}

function showParts(heat) {
  const table = new Table(byId("parts"), partColumns(report), "Cost", (part) => {
    showDetail(part);
    heat?.showRegions("parent" in part ? report.regions.filter((region) => region.object === part.object) : [part]);
  });
  let kind = "regions";
  const refresh = () => {
    const wanted = byId("filter").value.toLowerCase();
    const matches = (part) =>
      [part.title, part.name, ...part.sites.map((site) => site.title)].some((text) => text.toLowerCase().includes(wanted));
    const parts = report[kind].filter((part) => part.origin !== "field");
    table.show(parts.filter(matches));
    const count = kind === "regions" ? report.region_count : report.object_count;
    byId("parts-section").hidden = !parts.length;
    byId("parts-hint").textContent = "Choose a row to see it in the heat map, and its details below. " +
      (count > report[kind].length ? `These are ${countText(report[kind].length)} of ${countText(count)}; --json lists them all.` : "");
    for (const other of ["regions", "objects"]) byId(`show-${other}`).setAttribute("aria-pressed", other === kind);
  };
  for (const other of ["regions", "objects"])
    byId(`show-${other}`).onclick = () => {
      kind = other;
      refresh();
    };
  byId("filter").oninput = refresh;
  byId("detail-reset").onclick = () => {
    table.mark(null);
    showDetail(report);
    heat?.showAll();
  };
  refresh();
}

function showCharts() {
  byId("curve-section").hidden = !(report.tiering.footprint_bytes > 0 && report.concentration.half_cost_bytes > 0);
  if (!byId("curve-section").hidden) byId("curve").append(concentrationChart(report));
  byId("idle-section").hidden = report.unsupported.includes("idle") || !report.samples;
  byId("idle").append(idleChart(report));
  const untold = report.regions.filter((region) => region.longest_idle_share === null).length;
  byId("idle-hint").textContent = "Green is 30% of the active time or more, which makes data a candidate for moving. " +
    (untold ? `For ${countText(untold)} of the regions there are too few samples to tell.` : "");
}

if (isLayout) leaveOutFields();
showHeader();
byId("fields-section").hidden = !report.fields.length;
new Table(byId("fields"), fieldColumns(report), "Share").show(report.fields);
byId("heat-section").hidden = !report.regions.some((region) => region.samples && region.origin !== "field");
const heat = byId("heat-section").hidden ? null : new HeatMap(report);
showParts(heat);
showDetail(report);
showCharts();
byId("what-if-section").hidden = isLayout;
showWhatIf(report.what_if);
