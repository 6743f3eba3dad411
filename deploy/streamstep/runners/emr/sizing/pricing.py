"""What nodes cost on demand. Instance prices come from the Pricing API, and are never guessed."""

import json
from collections.abc import Sequence

from streamstep.runners.emr.sizing.nodes import ROOT_VOLUME_GB, NodeGroup
from streamstep.storage.aws import Aws, AwsError, translate_aws_errors

# Typical list prices. They differ somewhat between regions.
EBS_USD_PER_GB_HOUR = 0.10 / 730
TRANSFER_USD_PER_BYTE = 0.02 / 1e9  # between regions
NAT_USD_PER_BYTE = 0.045 / 1e9
_PRICING_REGION = "us-east-1"
_FILTERS = {
    "AmazonEC2": {
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
    },
    "ElasticMapReduce": {"softwareType": "EMR"},
}


class Prices:
    """A cache of hourly prices in USD."""

    def __init__(self, aws: Aws | None) -> None:
        """Without `aws`, every price is unknown."""
        self._aws = aws
        self._by_type: dict[str, float | None] = {}

    def compute_hourly_price(self, groups: Sequence[NodeGroup]) -> float | None:
        """Return the price of EC2, EMR and EBS for `groups`, with spot nodes priced on demand."""
        total = 0.0
        for group in groups:
            if (price := self._get_price(group.type.name)) is None:
                return None
            disks = (ROOT_VOLUME_GB + group.billed_disk_gb) * EBS_USD_PER_GB_HOUR
            total += group.size * (price + disks)
        return total

    def _get_price(self, name: str) -> float | None:
        if name not in self._by_type and self._aws:
            try:
                self._by_type[name] = sum(
                    _fetch_rate(self._aws, service, name) for service in _FILTERS
                )
            except KeyError, ValueError:
                self._by_type[name] = None
            except AwsError:
                self._aws = None  # Asking about more types would only be slow.
        return self._by_type.get(name)


def _fetch_rate(aws: Aws, service: str, instance_type: str) -> float:
    terms = {
        **_FILTERS[service],
        "instanceType": instance_type,
        "regionCode": aws.session.region_name,
    }
    filters = [
        {"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()
    ]
    with translate_aws_errors("read prices"):
        client = aws.client("pricing", region=_PRICING_REGION)
        products = client.get_products(ServiceCode=service, Filters=filters)["PriceList"]
    rates = {
        float(dimension["pricePerUnit"]["USD"])
        for product in products
        for term in json.loads(product)["terms"]["OnDemand"].values()
        for dimension in term["priceDimensions"].values()
    }
    (rate,) = rates - {0.0}
    return rate
