"""The way to the HTTP API."""

from __future__ import annotations

import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from potluck.coordinator_home import TOKEN_FILE, CoordinatorHome
from potluck.errors import PotluckError, StorageError, first_line
from potluck.files import replacing
from potluck.transport.address import Address
from potluck.transport.pinning import UnreachableError, fetch_certificate
from potluck.transport.tokens import Token


def job_path(reference: str, *rest: str) -> str:
    return "/".join(("jobs", quote(reference, safe=""), *rest))


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            split = urlsplit(url)
            address = Address(split.hostname or "", split.port or (443 if split.scheme == "https" else 80))
        except ValueError:
            address = Address("", 0)
        if not address.host or split.scheme not in ("http", "https"):
            raise PotluckError(f'"{url}" is not a URL. Give one such as http://127.0.0.1:7451.')
        owner = Token.parse("owner", token) if token else None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if split.scheme == "https":
            if owner is None:
                raise PotluckError(
                    "--token is missing. It is in identity/owner.token, in the coordinator's home."
                )
            context.check_hostname = False  # the pin in the token is the identity
            context.load_verify_locations(cadata=fetch_certificate(address, owner.pin).pem.decode())
        elif not address.is_loopback:
            raise PotluckError(f"{url} would send the token unencrypted. Use https://, or an SSH tunnel.")
        self.url = url.rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/v1/",
            headers={"Authorization": f"Bearer {owner.reveal()}"} if owner else {},
            verify=context,
            timeout=httpx.Timeout(None, connect=10),
            trust_env=False,  # http_proxy must not capture a loopback connection
        )

    @classmethod
    def find(cls, home_path: Path | None, url: str | None = None, token: str | None = None) -> Client:
        home = CoordinatorHome(home_path)
        server = home.read_json(home.SERVER)
        if url is None:
            if server is None or not home.in_use:
                raise UnreachableError(
                    f"no coordinator is running in {home.path}. Start one with `coordinator serve`, "
                    "or give its --home, or --url and --token."
                )
            url = str(server["url"])
        if token is None and server and server["url"] == url.rstrip("/"):
            token = (Path(server["identity"]) / TOKEN_FILE).read_text()
        return cls(url, token)

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Any:
        return self._json(self._send("GET", path, params=query))

    def post(self, path: str, **body: Any) -> Any:
        return self._json(self._send("POST", path, json=body))

    def upload(self, chunks: Iterator[bytes]) -> str:
        return str(self._json(self._send("POST", "uploads", content=chunks))["sha256"])

    def download(self, path: str, target: Path, *, private: bool = False, **query: Any) -> httpx.Headers:
        response = self._send("GET", path, params=query, stream=True)
        try:
            with replacing(target, private=private) as file:
                file.writelines(response.iter_bytes())
        except httpx.TransportError as error:
            raise UnreachableError(f"the download was cut off ({first_line(error)}). Try again.") from None
        finally:
            response.close()
        return response.headers

    def _send(self, method: str, path: str, stream: bool = False, **content: Any) -> httpx.Response:
        try:
            response = self._http.send(self._http.build_request(method, path, **content), stream=stream)
            if response.is_success:
                return response
            response.read()
        except httpx.TransportError as error:
            cause = first_line(error).rpartition("] ")[2].lower().rstrip(".")
            raise UnreachableError(
                f"cannot reach {self.url}: {cause}. Is `coordinator serve` running, with that as --http?"
            ) from None
        if response.status_code == httpx.codes.INTERNAL_SERVER_ERROR:
            raise PotluckError("the coordinator failed on that request. Its log says why.")
        problem = self._json(response)
        raise (StorageError if response.status_code == httpx.codes.INSUFFICIENT_STORAGE else PotluckError)(
            problem.get("detail", response.reason_phrase)
            if isinstance(problem, dict)
            else response.reason_phrase
        )

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise PotluckError(
                f"the server at {self.url} is not a Potluck coordinator. Check --url."
            ) from None
