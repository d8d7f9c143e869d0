// Not a module: it runs before the first paint, so a chosen theme does not flash.
document.documentElement.dataset.theme = localStorage.getItem("dispatch-theme") ?? "";
