// Loads the form again when a choice decides which fields it has.
for (const select of document.querySelectorAll("select[data-reloads-with]")) {
  select.addEventListener("change", () => {
    const address = new URL(location.href);
    address.searchParams.set(select.dataset.reloadsWith, select.value);
    location.replace(address);
  });
}
