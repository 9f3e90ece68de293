// Makes the picture of a saved page pan and zoom, and show the details of what is clicked.

for (const stage of document.querySelectorAll(".sg-stage")) {
  const details = document.querySelector(".sg-details");
  document.querySelector(".sg-panels").append(details);
  const hint = details.innerHTML;
  const viewer = new Viewer(stage, {
    onPick(key) {
      viewer.choose([key]);
      details.innerHTML = document.querySelector(`template[data-key="${key}"]`)?.innerHTML ?? hint;
    },
  });
  viewer.show(stage.querySelector("svg"));
}
