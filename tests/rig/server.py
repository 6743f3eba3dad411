"""A moto server on loopback that records each call, and lets a test answer or fail one."""

import io
import json
import logging
import os
import re
import socket
import threading
from contextlib import nullcontext
from dataclasses import dataclass, field
from urllib.parse import parse_qs

import boto3
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

REGION = "us-east-1"
RIG_KEY = "the-rig"  # Calls with this key are neither recorded nor failed.


def build_aws_error(code, message, status=400, xml=False):
    if xml:
        error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        wrapped = {"s3": error, "ec2": f"<Response><Errors>{error}</Errors></Response>"}
        return Response(wrapped.get(xml, f"<ErrorResponse>{error}</ErrorResponse>"), status)
    return Response(json.dumps({"__type": code, "message": message}), status)


@dataclass
class Call:
    service: str
    action: str
    body: dict
    request: Request
    forward: object = field(repr=False)  # Lets the next layer answer.

    def error(self, code, status=400, message="Refused by the test"):
        is_json = "X-Amz-Target" in self.request.headers
        return build_aws_error(code, message, status, xml=not is_json and self.service)

    def drop_connection(self):
        self.request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return Response()


def _get_s3_action(request):
    has_key = "/" in request.path.strip("/")
    markers = {"policy": "GetBucketPolicy", "delete": "DeleteObject"}
    if request.method == "GET":
        markers |= {name: f"Get{name.title()}Configuration" for name in ("lifecycle", "encryption")}
    for marker, action in markers.items():
        if marker in request.args:
            return action
    if request.method in ("GET", "HEAD"):
        return "GetObject" if has_key else "ListBucket"
    if request.method == "DELETE":
        return "AbortMultipartUpload" if "uploadId" in request.args else "DeleteObject"
    if has_key:
        return "PutObject"
    return "PutLifecycleConfiguration" if "lifecycle" in request.args else "CreateBucket"


class Server:
    def __init__(self):
        os.environ.update(MOTO_IAM_LOAD_MANAGED_POLICIES="true", MOTO_EC2_LOAD_DEFAULT_AMIS="false")
        from moto.iam import models as iam
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        # moto parses all of AWS's policies after each reset, which takes seconds. We need EMR's.
        every_policy = json.loads(iam.aws_managed_policies_data)
        iam.aws_managed_policies_data = json.dumps(
            {n: p for n, p in every_policy.items() if "EMR" in n}
        )
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.calls, self.hooks, self.emr = [], [], None
        self._write_lock = threading.Lock()
        self._http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        self._session, self._clients = boto3.Session(RIG_KEY, "secret", region_name=REGION), {}

    def close(self):
        self._http.shutdown()

    def reset(self):
        from moto.moto_api._internal.models import moto_api_backend

        moto_api_backend.reset()
        self.calls, self.hooks = [], []

    def client(self, service, region=REGION):
        if (key := (service, region)) not in self._clients:
            self._clients[key] = self._session.client(service, region, endpoint_url=self.url)
        return self._clients[key]

    def on(self, action, answer, times=10**9):
        """Have `answer(call)` take the next calls of `action`, or with "*" of any action."""
        self.hooks.append([action, answer, times])

    def sent(self, action):
        return [call.body for call in self.calls if call.action == action]

    def put(self, uri, data):
        self.client("s3").put_object(Body=data, **self._parse_uri(uri))

    def get(self, uri):
        return self.client("s3").get_object(**self._parse_uri(uri))["Body"].read()

    def keys(self, uri):
        location = self._parse_uri(uri)
        pages = self.client("s3").get_paginator("list_objects_v2")
        listing = pages.paginate(Bucket=location["Bucket"], Prefix=location["Key"])
        return [item["Key"] for page in listing for item in page.get("Contents", ())]

    @staticmethod
    def _parse_uri(uri):
        bucket, _, key = uri.partition("://")[2].partition("/")
        return {"Bucket": bucket, "Key": key}

    def _serve(self, environ, start_response):
        request = Request(environ)
        data = request.get_data()

        def moto(body=data):
            fresh = {**environ, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
            fresh.pop("HTTP_TRANSFER_ENCODING", None)
            # S3 checks a condition and writes atomically, and moto does not.
            is_conditional = request.method != "GET" and (request.if_match or request.if_none_match)
            with self._write_lock if is_conditional else nullcontext():
                return Response.from_app(self._moto, fresh, buffered=True)

        signature = request.headers.get("Authorization", "")
        signed = re.search(r"Credential=([^/]*)/\d+/[^/]*/([^/]*)/", signature)
        key, service = signed.groups() if signed else (None, "s3")
        target, body = request.headers.get("X-Amz-Target"), {}
        if target:
            action, body = target.rpartition(".")[2], json.loads(data)
        elif service == "s3":
            action = _get_s3_action(request)
        else:
            action = parse_qs(data.decode())["Action"][0]
        call = Call(service, action, body, request, moto)
        if service in ("elasticmapreduce", "pricing", "servicequotas"):
            call.forward = lambda: self.emr.answer(action, body, moto)
        response = None
        if key != RIG_KEY:
            self.calls.append(call)
            for hook in self.hooks:
                if hook[0] in (action, "*") and hook[2] > 0 and response is None:
                    hook[2] -= 1
                    response = hook[1](call)
        return (response or call.forward())(environ, start_response)
