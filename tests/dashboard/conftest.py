import json
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest


class Visitor:
    """Speaks to a dashboard as its page does. A header given as None is left out."""

    def __init__(self, link):
        address = urlsplit(link)
        self.host, self.port, self.origin = address.netloc, address.port, f"http://{address.netloc}"
        self.ticket = address.fragment.removeprefix("ticket=")
        self.secret = ""

    def request(self, method, path, body=b"", **headers):
        headers = {"Origin": self.origin, "Authorization": f"Bearer {self.secret}", **headers}
        connection = HTTPConnection(self.host)
        connection.request(method, path, body, {name: value for name, value in headers.items() if value})
        with connection.getresponse() as response:
            answer = SimpleNamespace(status=response.status, headers=response.headers, body=response.read())
        connection.close()
        return answer

    def sign_in(self, **headers):
        answer = self.request("POST", "/session", Authorization=f"Bearer {self.ticket}", **headers)
        if answer.status == 200:
            self.secret = json.loads(answer.body)
        return answer

    def post(self, name, *arguments, **headers):
        return self.request("POST", f"/api/{name}", json.dumps(arguments), **headers)

    def call(self, name, *arguments, status=200):
        answer = self.post(name, *arguments)
        assert answer.status == status, answer.body
        return json.loads(answer.body)

    def refusal(self, name, *arguments):
        return self.call(name, *arguments, status=400)


@pytest.fixture
def invite(hive):
    """Makes visitors who each have a link, and have yet to use it."""
    return lambda: Visitor(hive.ocomb("dashboard", "--print").stdout.strip())


@pytest.fixture
def visitor(invite):
    visitor = invite()
    assert visitor.sign_in().status == 200
    return visitor
