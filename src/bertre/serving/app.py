"""The FastAPI application: its endpoints, and its limits on requests."""

import asyncio
from urllib.parse import parse_qs

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from bertre import __version__
from bertre.formats import render
from bertre.inference.pipeline import RelationClassificationPipeline, Relations
from bertre.serving.batching import RequestBatcher
from bertre.serving.messages import PredictionRequest, build_openapi_operation, parse_request
from bertre.serving.options import ServerOptions
from bertre.utils.errors import BertreError
from bertre.utils.templating import get_template

# Without it, a stalled upload would block the shutdown.
_BODY_TIMEOUT_SECONDS = 30
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}


def create_app(pipeline: RelationClassificationPipeline, options: ServerOptions) -> FastAPI:
    """Return the application that serves `pipeline` within the limits of `options`."""
    pipeline.validate_inputs([])  # Invalid defaults are an error at startup, not in each request.
    endpoints = _Endpoints(pipeline, options)
    app = FastAPI(title="bertre", version=__version__, docs_url=None, redoc_url=None)  # Those pages need a CDN.
    app.post("/predict", openapi_extra=build_openapi_operation())(endpoints.predict_relations)
    app.get("/health")(endpoints.get_health)
    app.api_route("/", methods=["GET", "POST"], include_in_schema=False)(endpoints.render_page)
    return app


class _Endpoints:
    def __init__(self, pipeline: RelationClassificationPipeline, options: ServerOptions) -> None:
        self.pipeline, self.options, self.batcher = pipeline, options, RequestBatcher(pipeline)
        self.request_count = 0

    async def get_health(self) -> dict[str, str | int]:
        """Report that the model is loaded, and the number of requests that are waiting or running."""
        return {"status": "ok", "queue_size": self.request_count}

    async def predict_relations(self, request: Request) -> Response:
        """Return the result of the `relation-classification` pipeline."""
        try:
            message = parse_request(await self._read_body(request))
            results = await self._run_pipeline(message, request)
        except BertreError as error:
            raise HTTPException(400, str(error)) from None
        content = results if isinstance(message.inputs, list) else results[0]
        return Response(msgspec.json.encode(content), media_type="application/json")

    async def render_page(self, request: Request) -> HTMLResponse:
        text, drawing, status_code, error_message = "", "", 200, ""
        if request.method == "POST":
            try:
                text = parse_qs((await self._read_body(request)).decode(errors="replace")).get("text", [""])[0]
                [relations] = await self._run_pipeline(PredictionRequest(text), request)
                drawing = await asyncio.to_thread(render, relations.document)
            except BertreError as error:
                status_code, error_message = 400, str(error)
            except HTTPException as error:
                status_code, error_message = error.status_code, error.detail
        page = get_template("server.html").render(text=text, drawing=drawing, error_message=error_message)
        return HTMLResponse(page, status_code, _PAGE_HEADERS)

    async def _read_body(self, request: Request) -> bytes:
        limit, body = self.options.max_body_bytes, bytearray()
        size_error = HTTPException(413, f"the body is over `max_body_bytes` ({limit:,}); split the request")
        if int(request.headers.get("content-length", 0)) > limit:
            raise size_error
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise size_error
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"the body did not arrive within {_BODY_TIMEOUT_SECONDS} seconds") from None
        return bytes(body)

    async def _run_pipeline(self, message: PredictionRequest, request: Request) -> list[Relations]:
        async def validate_client() -> None:
            if await request.is_disconnected():
                raise HTTPException(408, "the client has disconnected")

        options, parameters = self.options, message.parameters or {}
        if self.request_count >= options.max_queue_size:
            detail = f"the queue is at `max_queue_size` ({options.max_queue_size}); retry later"
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self.request_count += 1
        try:
            # Some errors concern a whole input, such as having no known entity type, and a batch would hide them.
            documents, pair_count = await asyncio.to_thread(self.pipeline.validate_inputs, message.inputs, **parameters)
            if pair_count > options.max_pairs:
                detail = f"the inputs have {pair_count:,} pairs, over `max_pairs` ({options.max_pairs:,}); split them"
                raise HTTPException(413, detail)
            return await self.batcher.predict_documents(documents, parameters, validate_client)
        finally:
            self.request_count -= 1
