// Formats the report's timestamps in the browser's time zone, and filters the list of tests.

for (const time of document.querySelectorAll("time")) time.textContent = formatTimestamp(time.dataset.at);

document.getElementById("filter")?.addEventListener("input", (event) => {
  const query = event.target.value.toLowerCase();
  for (const row of document.querySelectorAll("#other-tests > tbody > tr")) {
    row.hidden = !row.textContent.toLowerCase().includes(query);
  }
});
