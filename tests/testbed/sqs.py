"""moto as a stand-in for SQS and the rest of AWS. Its queues are in memory, so a restart empties it."""

import sys
from functools import cached_property
from typing import Any

from tests.testbed.ports import accepts_connections
from tests.testbed.server import HttpServer, unique_name


class Sqs(HttpServer):
    region = "us-east-1"
    access_key_id = "dummy-key-id"
    secret_access_key = "dummy-secret-key"
    process_name = "moto"

    @cached_property
    def client(self) -> Any:
        return self.client_of("sqs")

    def client_of(self, service: str, key: dict[str, str] | None = None) -> Any:
        """`key` is an access key as IAM gives it."""
        import boto3  # type: ignore[import-untyped]  # slow to import

        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=self.region,
            aws_access_key_id=key["AccessKeyId"] if key else self.access_key_id,
            aws_secret_access_key=key["SecretAccessKey"] if key else self.secret_access_key,
        )

    def create_queue(self, *, fifo: bool = False, **attributes: str) -> str:
        """Returns the new queue's URL."""
        name = unique_name("test") + (".fifo" if fifo else "")
        if fifo:
            attributes["FifoQueue"] = "true"
        return str(self.client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"])

    def start(self) -> None:
        env = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": self.access_key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret_access_key,
        }
        self.process.start([sys.executable, "-m", "moto.server", "-H", self.host, "-p", self.port], env)
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        return accepts_connections(self.port)
