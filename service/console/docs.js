// The entry point of /docs. It asks for the key if the service has one, and then hands the page to Swagger UI.

import { h, show } from "./dom.js";
import { key, request } from "./service.js";
import { signIn } from "./views/sign-in.js";

const page = document.getElementById("page");
try {
  const spec = await request("openapi.json");
  document.getElementById("own-style").remove();
  const swagger = SwaggerUIBundle({
    spec,
    dom_id: "#swagger",
    deepLinking: true,
    defaultModelsExpandDepth: 0, // the schemas take long to draw, so they start folded
    onComplete: () => key.get() && swagger.preauthorizeApiKey("key", key.get()),
  });
} catch (error) {
  show(page, error.status === 401 ? signIn() : h("p", { class: "notice bad", role: "alert" }, error.message));
}
