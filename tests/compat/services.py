"""Stand-ins, on loopback, for the services that a broker asks about logins."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

EVERYTHING = ["rabbitmq.configure:*/*", "rabbitmq.read:*/*/*", "rabbitmq.write:*/*/*"]


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """The broker hangs up on an answer that is late or too long."""


class Service:
    """Answers with `answer(path, parameters)`: a body, or a status and a body. It hangs while `awake` is clear."""

    def __init__(self, answer, certificates=None):
        self.answer, self.requests, self.awake = answer, [], threading.Event()
        self.awake.set()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                target = urlsplit(self.path)
                form = self.rfile.read(int(self.headers.get("content-length", 0))).decode() or target.query
                parameters = dict(parse_qsl(form, keep_blank_values=True))
                service.requests.append((self.command, target.path, parameters))
                service.awake.wait()
                reply = service.answer(target.path, parameters)
                status, body = reply if isinstance(reply, tuple) else (200, reply)
                self.send_response(status)
                self.send_header("content-length", len(body))
                self.end_headers()
                self.wfile.write(body.encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self.server = Server(("127.0.0.1", 0), Handler)
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.folder / "server.pem", certificates.folder / "server.key")
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https://localhost' if certificates else 'http://127.0.0.1'}:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def asked(self, path):
        return [parameters for _, asked, parameters in self.requests if asked == path]

    def close(self):
        self.awake.set()
        self.server.shutdown()
        self.server.server_close()


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Signer:
    """A key pair that signs tokens with openssl. The public key is in `pem`."""

    KINDS = {
        "RS256": "RSA",
        "PS256": "RSA",
        "ES256": "EC -pkeyopt ec_paramgen_curve:P-256",
        "EdDSA": "ED25519",
    }

    def __init__(self, folder, name, algorithm="RS256"):
        self.name, self.algorithm, self.key, self.pem = name, algorithm, folder / f"{name}.key", folder / f"{name}.pem"
        self.openssl(f"genpkey -algorithm {self.KINDS[algorithm]} -out {self.key}")
        self.openssl(f"pkey -in {self.key} -pubout -out {self.pem}")

    def openssl(self, words):
        return subprocess.run(["openssl", *words.split()], check=True, capture_output=True).stdout

    def jwk(self):
        """For an RSA key."""
        modulus = self.openssl(f"rsa -in {self.key} -noout -modulus").decode().strip().removeprefix("Modulus=")
        return {"kty": "RSA", "kid": self.name, "use": "sig", "n": encoded(bytes.fromhex(modulus)), "e": "AQAB"}

    def token(self, scope=EVERYTHING, lasts=600, header=None, **claims):
        expires = int(time.time()) + lasts
        claims = {"sub": "checkout", "aud": ["rabbitmq"], "exp": expires, "scope": " ".join(scope), **claims}
        header = {"alg": self.algorithm, "typ": "JWT", "kid": self.name, **(header or {})}
        text = ".".join(
            encoded(json.dumps({k: v for k, v in part.items() if v is not None}).encode()) for part in (header, claims)
        )
        return f"{text}.{encoded(self.sign(text))}"

    def sign(self, text):
        message = self.key.with_suffix(".message")
        message.write_text(text)
        if self.algorithm == "EdDSA":
            return self.openssl(f"pkeyutl -sign -rawin -inkey {self.key} -in {message}")
        padding = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:32" if self.algorithm == "PS256" else ""
        signature = self.openssl(f"dgst -sha256 -sign {self.key} {padding} {message}")
        if self.algorithm != "ES256":
            return signature
        # From DER's two integers to two fields of 32 bytes.
        r, s = signature[4 : 4 + signature[3]], signature[6 + signature[3] :]
        return b"".join(half[-32:].rjust(32, b"\0") for half in (r, s))
