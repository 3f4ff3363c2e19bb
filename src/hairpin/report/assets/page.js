function showEpisodes(episodes, run) {
  const root = document.querySelector(`#driving [data-run="${run}"]`);
  const player = new Player(root.querySelector(".player"), run);
  const table = new EpisodeTable(root.querySelector(".episodes"), episodes, player);
  let mark = null;
  root.onclick = root.onkeydown = (event) => {
    if (event.key === "Escape") mark?.focus();
    const chosen = event.target.closest("[data-row]");
    if (!chosen || (event.type === "keydown" && !["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    table.watch(Number(chosen.dataset.row));
    // A mark is now out of sight, so the keyboard follows to the player, and Escape leads back.
    mark = chosen.matches(".failure") ? chosen : null;
    if (mark) player.button.focus({ preventScroll: true });
  };
}

function offerRuns(picker) {
  const lines = document.querySelectorAll("[data-choose]");
  const show = (run) => {
    picker.value = run;
    for (const part of document.querySelectorAll("[data-run]")) part.hidden = part.dataset.run !== run;
    for (const line of lines) line.classList.toggle("chosen", line.dataset.choose === run);
  };
  for (const line of lines) line.onclick = () => show(line.dataset.choose);
  picker.onchange = () => show(picker.value);
  show("0");
}

const report = JSON.parse(document.getElementById("data").textContent);
showCharts(report.charts, report.runs);
report.episodes.forEach((episodes, run) => episodes && showEpisodes(episodes, run));
if (report.runs.length > 1) offerRuns(document.getElementById("run"));
