"""Where credentials come from, and where they must not go. The other host is a second server on loopback."""

import base64
import shutil
import ssl
import unittest

from servers import make_certificate
from support import COMMIT, RemoteTest, index_of, safetensors

DATA = safetensors(1, 256 << 10)
KEYS = {
    "AWS_ACCESS_KEY_ID": "key-of-variable",
    "AWS_SECRET_ACCESS_KEY": "hush-key",
    "AWS_SESSION_TOKEN": "hush-session",
}


def redirect_to(location):
    return lambda request: request.reply(302, headers={"Location": location})


class Credentials(RemoteTest):
    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        self.set_variables(HOME=self.folder)

    def signer(self):
        """The key, the region and the session of a load from S3."""
        self.server.files["b/m"] = DATA
        self.digests("s3://b/m")
        headers = self.server.log[-1].headers
        if not headers["Authorization"]:
            return None
        key, _, region, *_ = headers["Authorization"].split("Credential=")[1].split("/")
        return key, region, headers["x-amz-security-token"]

    def test_aws_in_its_order(self):
        self.assertIsNone(self.signer())
        self.write(".aws/credentials", "[default]\r\n# aws_access_key_id = no\r\naws_access_key_id = plain\r\n")
        self.refusal("s3://b/m", "only one of the two keys", status=2)
        self.write(
            ".aws/credentials", "[x]\naws_session_token=x\n[default]\naws_access_key_id=a\naws_secret_access_key=b"
        )
        self.assertEqual(self.signer(), ("a", "us-east-1", None))
        keys = "aws_access_key_id = c\naws_secret_access_key = d\naws_session_token = e=\n"
        self.write(".aws/config", f"[profile work]\ns3 =\n  region = nested\nregion = eu-west-1\n{keys}")
        self.set_variables(AWS_PROFILE="work")
        self.assertEqual(self.signer(), ("c", "eu-west-1", "e="))
        self.set_variables(**KEYS, AWS_REGION="auto")
        self.assertEqual(self.signer(), ("key-of-variable", "auto", "hush-session"))
        self.set_variables(MAPLOC_REMOTE_ANONYMOUS=1)
        self.assertIsNone(self.signer())
        self.set_variables(AWS_PROFILE="other")
        self.refusal("s3://b/m", "no AWS profile 'other'", status=2)

    def test_the_names_in_aws_files_may_be_capitals(self):
        self.write(".aws/credentials", "[default]\nAWS_ACCESS_KEY_ID=a\nAWS_SECRET_ACCESS_KEY=b\n")
        self.assertEqual(self.signer(), ("a", "us-east-1", None))

    def test_a_header_that_front_ends_rewrite_is_not_signed(self):
        self.set_variables(**KEYS)
        self.signer()
        self.assertNotIn("accept-encoding", self.server.log[-1].headers["Authorization"])

    def test_a_bucket_names_its_region(self):
        self.set_variables(**KEYS)
        self.server.intercept = lambda request: (
            "/eu-north-1/" not in request.headers["Authorization"]
            and (request.reply(301, headers={"x-amz-bucket-region": "eu-north-1"}))
        )
        self.assertEqual(self.signer()[1], "eu-north-1")
        self.assertEqual(len(self.server.log), 3)

    def test_the_hubs_token(self):
        self.server.files, self.server.revisions, self.server.token = {f"{COMMIT}/m": DATA}, {"main": COMMIT}, "hush"
        self.refusal("hf://org/name/m", "401: Access to model org/name is restricted", "set HF_TOKEN")
        self.write(".cache/huggingface/token", "hush\n")
        self.digests("hf://org/name/m")
        self.set_variables(HF_TOKEN="wrong")
        self.refusal("hf://org/name/m", "401", "HF_TOKEN's account")
        self.set_variables(HF_TOKEN="a\nX-Other: b")
        self.refusal("hf://org/name/m", "malformed", status=2)

    def test_a_web_server_gets_only_what_its_url_has(self):
        self.server.files["m"] = DATA
        self.set_variables(**KEYS, HF_TOKEN="hush")
        self.digests(f"{self.server.url}/m")
        self.assertNotIn("hush", str(self.server.log[-1].headers))
        self.assertIsNone(self.server.log[-1].headers["Authorization"])
        self.digests(f"{self.server.url.replace('//', '//me:p%40ss@')}/m")
        self.assertEqual(self.server.log[-1].headers["Authorization"], f"Basic {base64.b64encode(b'me:p@ss').decode()}")

    def test_the_urls_password_follows_a_redirect_within_its_host(self):
        self.server.files["moved"] = DATA
        move = redirect_to(f"{self.server.url}/moved")
        self.server.intercept = lambda request: request.name == "m" and move(request)
        for user, sent in (("m%3De:p%40ss", b"m=e:p@ss"), ("token", b"token:")):
            self.server.log = []
            self.digests(f"{self.server.url.replace('//', f'//{user}@')}/m")
            given = {seen.headers["Authorization"] for seen in self.server.log}
            self.assertEqual(given, {f"Basic {base64.b64encode(sent).decode()}"})

    def test_a_proxy(self):
        proxy = self.start_server(files={f"{self.server.url}/m"[1:]: DATA})
        self.server.files["m"] = DATA
        self.set_variables(http_proxy=proxy.url)
        self.digests(f"{self.server.url}/m")
        self.assertEqual((len(proxy.log), len(self.server.log)), (2, 0))
        self.set_variables(no_proxy="127.0.0.1")
        self.digests(f"{self.server.url}/m")
        self.assertEqual((len(proxy.log), len(self.server.log)), (2, 2))


class Guards(RemoteTest):
    def setUp(self):
        super().setUp()
        self.other = self.start_server(files={"m": DATA})
        self.set_variables(**KEYS, HF_TOKEN="hush-token")
        self.signed = f"{self.server.url.replace('//', '//me:hush-word@')}/m?X-Amz-Signature=hush-signature"

    def test_no_secret_reaches_another_host(self):
        for target in (f"{self.other.url}/m", f"{self.other.url.removeprefix('http:')}/m"):
            self.server.intercept = redirect_to(target)
            for location in ("s3://b/m", f"hf://org/name@{COMMIT}/m", self.signed):
                self.digests(location)
                self.assertIsNotNone(self.server.log[-1].headers["Authorization"])
        self.assertEqual(len(self.other.log), 12)
        for seen in self.other.log:
            self.assertIsNone(seen.headers["Authorization"])
            self.assertNotIn("hush", f"{seen.path}{seen.headers}")

    def test_no_secret_reaches_a_message(self):
        def echo(request):
            secrets = [request.headers[name] for name in ("Authorization", "x-amz-security-token")]
            return request.reply(403, f"Denied {request.path} {request.query} {secrets}")

        self.server.intercept = self.other.intercept = echo
        for location in ("s3://b/m", "hf://org/name/m", self.signed):
            err = self.refusal(location, "403: Denied")
            self.assertNotIn("hush", err)
            self.assertNotIn(base64.b64encode(b"me:hush-word").decode(), err)
        self.server.intercept = redirect_to(f"{self.other.url}/m?Signature=hush%2Fof-the-mirror")
        self.assertNotIn("hush", self.refusal("s3://b/m", "403: Denied"))
        self.set_variables(http_proxy="http://me:hush@127.0.0.1:1:1")
        self.assertNotIn("hush", self.refusal("s3://b/m", "proxy"))

    def test_a_token_in_place_of_the_user_is_hidden(self):
        self.server.intercept = lambda request: request.reply(401, "No such token as hush-token")
        self.assertNotIn("hush", self.refusal(f"{self.server.url.replace('//', '//hush-token@')}/m", "No such token"))

    def test_the_programs_own_messages(self):
        self.server.files["m"] = DATA
        for command in (["check", "--input", "meta"], ["remap", "x.onnx"], ["get", "x"], ["inspect", self.signed]):
            done = self.maploc(command[0], self.signed, *command[1:], status=1 + (command[0] in ("remap", "inspect")))
            self.assertNotIn("hush", "".join(done))

    def test_no_redirect_to_another_scheme_or_for_ever(self):
        (self.folder / "m").write_bytes(DATA)
        for target in (f"file://{self.folder}/m", f"{self.other.url.replace('http', 'ftp')}/m", "s3://b/m"):
            self.server.intercept = redirect_to(target)
            self.refusal("s3://b/m", "no http or https address")
        self.server.intercept = redirect_to("/b/m")
        self.refusal("s3://b/m", "again and again")

    def test_a_name_cannot_leave_its_folder(self):
        for name in ("../m", "/m", "x/../../m", "..\\m"):
            self.server.files["b/f/i.json"] = index_of({"w0": name})
            self.refusal("s3://b/f/i.json", "leads outside")
        self.server.files["b/f/i.json"] = index_of({"w0": f"{self.other.url}/m"})
        self.refusal(f"{self.server.url}/b/f/i.json", "missing")
        self.assertTrue(all(seen.path.startswith("/b/f/") for seen in self.server.log))
        self.assertEqual(self.other.log, [])

    @unittest.skipUnless(shutil.which("openssl"), "needs openssl")
    def test_certificates_and_no_downgrade(self):
        certificate, key = make_certificate(self.folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        safe = self.start_server(files={"b/m": DATA}, tls=context)
        self.set_variables(AWS_ENDPOINT_URL=safe.url)
        self.refusal("s3://b/m", "certificate", "SSL_CERT_FILE")
        self.set_variables(AWS_CA_BUNDLE=certificate)
        self.digests("s3://b/m")
        self.set_variables(SSL_CERT_FILE=certificate)
        self.digests(f"{safe.url}/b/m")
        self.refusal(f"{safe.url.replace('127.0.0.1', 'localhost')}/b/m", "localhost", "certificate")
        safe.intercept = redirect_to(f"{self.other.url}/m")
        self.refusal("s3://b/m", "from https to http")
        self.assertEqual(self.other.log, [])


if __name__ == "__main__":
    unittest.main()
