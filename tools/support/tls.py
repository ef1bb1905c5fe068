"""A private authority, and its certificate for 127.0.0.1."""

import ssl

import trustme


class Certificates:
    """Three files, two of them with the names that MinIO looks for."""

    def __init__(self, folder):
        self.authority, self.certificate = folder / "authority.pem", folder / "public.crt"
        self.key = folder / "private.key"
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.authority)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)

    def for_server(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context
