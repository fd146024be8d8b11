"""Keys and certificates made with openssl, and a broker that listens with them."""

import socket
import ssl
import subprocess

from node import _free_ports

AUTHORITY = "-addext basicConstraints=CA:TRUE"
END_ENTITY = "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


class Certificates:
    """A folder with the authority `ca`. Each certificate is NAME.pem, and its key NAME.key."""

    def __init__(self, folder):
        self.folder = folder
        self.port = _free_ports()
        self.openssl(f"req -x509 {NEW_KEY} -keyout ca.key -out ca.pem -subj /CN=ca")

    def openssl(self, words):
        command = ["openssl", *words.split()]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def issue(self, name, by="ca", extensions=END_ENTITY, subject=None):
        files = f"-keyout {name}.key -out {name}.pem -CA {by}.pem -CAkey {by}.key"
        self.openssl(f"req -x509 {NEW_KEY} {files} -subj {subject or '/CN=' + name} {extensions}")

    def join(self, target, *sources):
        """Replaces `target` in one step."""
        (self.folder / "partial").write_bytes(b"".join((self.folder / name).read_bytes() for name in sources))
        (self.folder / "partial").replace(self.folder / target)

    def conf(self, cert="server.pem", key="server.key", authorities="ca.pem"):
        files = {"certfile": cert, "keyfile": key, "cacertfile": authorities}
        lines = [f"ssl_options.{option} = {self.folder / name}" for option, name in files.items()]
        return [f"listeners.ssl.default = 127.0.0.1:{self.port}", *lines]

    def context(self, identity=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.folder / "ca.pem")
        if identity:
            context.load_cert_chain(self.folder / f"{identity}.pem", self.folder / f"{identity}.key")
        return context

    def dial(self, identity=None):
        plain = socket.create_connection(("127.0.0.1", self.port))
        return self.context(identity).wrap_socket(plain, server_hostname="localhost")

    def served(self):
        """The common name that the broker shows to a client that trusts only `ca`."""
        with self.dial() as link:
            return link.getpeercert()["subject"][0][0][1]
