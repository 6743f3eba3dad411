"""What moto's EMR lacks: it enforces limits, runs bootstrap actions and steps, and moves states."""

import gzip
import json
import re
import threading
import time
import traceback

from werkzeug.wrappers import Response

from rig.server import build_aws_error

PRIMARY = "i-0123456789abcdef0"
# EC2's price for an xlarge. A larger size costs a multiple of it, and EMR adds a quarter.
XLARGE_PRICES = {"m5": 0.192, "m6i": 0.192, "m6g": 0.154, "m7g": 0.1632, "c6g": 0.136, "c7g": 0.145}
XLARGE_PRICES |= {"c8g": 0.160, "c8gn": 0.237, "c6gn": 0.1728, "c7gn": 0.2496, "m8g": 0.1795}
XLARGE_PRICES |= {"c6in": 0.2268, "c6i": 0.17}
ON_DEMAND_QUOTA, SPOT_QUOTA = "L-1216C47A", "L-34B43A08"


def list_node_groups(request):
    """The role, type, count and market of each group or fleet of a RunJobFlow request."""
    instances = request["Instances"]
    return [
        (g["InstanceRole"], g["InstanceType"], g["InstanceCount"], g.get("Market", "ON_DEMAND"))
        for g in instances.get("InstanceGroups", ())
    ] + [
        (f["InstanceFleetType"], f["InstanceTypeConfigs"][0]["InstanceType"], f[target], market)
        for f in instances.get("InstanceFleets", ())
        for target, market in (
            ("TargetOnDemandCapacity", "ON_DEMAND"),
            ("TargetSpotCapacity", "SPOT"),
        )
        if f.get(target)
    ]


def start_cluster(server, **fields):
    """Start a cluster of one node that stays up, without the launcher. Return its id."""
    primary = {"InstanceRole": "MASTER", "InstanceType": "m5.xlarge", "InstanceCount": 1}
    request = {
        "Name": "shared",
        "ReleaseLabel": "emr-7.13.0",
        "Applications": [{"Name": "Hadoop"}],
        "ServiceRole": "streamstep-service",
        "JobFlowRole": "streamstep-node",
        "Instances": {"InstanceGroups": [primary], "KeepJobFlowAliveWhenNoSteps": True},
    }
    return server.client("emr").run_job_flow(**request | fields)["JobFlowId"]


def _list_disks(config):
    return [
        {"VolumeSpecification": device["VolumeSpecification"]}
        for device in config.get("EbsConfiguration", {}).get("EbsBlockDeviceConfigs", ())
        for _ in range(device.get("VolumesPerInstance", 1))
    ]


def _find_exceeded_limit(request):
    name = request.get("Name", "")
    if len(name) > 256 or re.search(r"[<>$|`]", name):
        return "Invalid cluster name"
    if len(request.get("Steps", ())) > 256 or len(request.get("BootstrapActions", ())) > 16:
        return "Too many steps or bootstrap actions"
    for step in request.get("Steps", ()):
        text = "".join([step["HadoopJarStep"]["Jar"], *step["HadoopJarStep"]["Args"]])
        if len(text) > 10_240 or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
            return "Invalid step"
    if "Instances" not in request:
        return None
    instances = request["Instances"]
    if ("InstanceGroups" in instances) == ("InstanceFleets" in instances):
        return "Give either instance groups or fleets"
    if "Ec2SubnetIds" in instances and "InstanceGroups" in instances:
        return "Only fleets take several subnets"
    roles = [role for role, *_ in list_node_groups(request)]
    if roles.count("MASTER") != 1 or ("TASK" in roles and "CORE" not in roles):
        return "A cluster needs one primary node, and task nodes need a core node"
    if any(group["InstanceCount"] < 1 for group in instances.get("InstanceGroups", ())):
        return "An instance group is empty"
    if not 60 <= request.get("AutoTerminationPolicy", {}).get("IdleTimeout", 60) <= 604_800:
        return "Invalid idle timeout"
    missing = {"ReleaseLabel", "ServiceRole", "JobFlowRole"} - request.keys()
    return f"Missing {missing}" if missing else None


class Cluster:
    def __init__(self, rig, cluster_id, request):
        self.rig, self.id, self.request = rig, cluster_id, request
        self.status = {"State": "STARTING", "Timeline": {"CreationDateTime": time.time()}}
        self.steps = []
        self._ending = None

    @property
    def state(self):
        return self.status["State"]

    def add_steps(self, steps, ids):
        for step, step_id in zip(steps, ids, strict=True):
            status = {"State": "PENDING", "Timeline": {"CreationDateTime": time.time()}}
            self.steps.append({**step, "Id": step_id, "Status": status})

    def end(self, code, message, state="TERMINATED_WITH_ERRORS", **more):
        self._ending = self._ending or (state, {"Code": code, "Message": message}, more)

    def write_logs(self, logs):
        for path, text in logs.items() if "LogUri" in self.request else ():
            uri = f"{self.request['LogUri']}{self.id}/{path}.gz"
            self.rig.server.put(uri, gzip.compress(text.encode()))

    def should_stop(self, step):
        return bool(self._ending) or step["Status"]["State"] == "CANCEL_PENDING"

    def run_life_cycle(self):
        try:
            self.rig.node.start(self)
            self._bootstrap()
            while not self._ending:
                self._run_next_step()
        except Exception:
            self.end("INTERNAL_ERROR", traceback.format_exc())
        self.status["State"] = "TERMINATING"
        self.rig.node.stop(self)
        for step in self.steps:
            if step["Status"]["State"] in ("PENDING", "CANCEL_PENDING"):
                step["Status"]["State"] = "CANCELLED"
        time.sleep(0.05)
        state, reason, more = self._ending
        self.status["Timeline"]["EndDateTime"] = time.time()
        self.status = {**self.status, "State": state, "StateChangeReason": reason, **more}

    def _bootstrap(self):
        for number, action in enumerate(self.request.get("BootstrapActions", ()), 1):
            if self._ending:
                return
            self.status["State"] = "BOOTSTRAPPING"
            code, stderr = self.rig.node.bootstrap(self, action["ScriptBootstrapAction"])
            self.write_logs({f"node/{PRIMARY}/bootstrap-actions/{number}/stderr": stderr})
            if code:
                message = f"On the master instance ({PRIMARY}), bootstrap action {number} returned"
                self.end("BOOTSTRAP_FAILURE", f"{message} a non-zero return code")

    def _run_next_step(self):
        step = next((s for s in self.steps if s["Status"]["State"] == "PENDING"), None)
        if not step:
            self.status["State"] = "WAITING"
            if not self.request["Instances"].get("KeepJobFlowAliveWhenNoSteps"):
                self.end("ALL_STEPS_COMPLETED", "Steps completed", "TERMINATED")
            time.sleep(0.02)
            return
        self.status["State"] = step["Status"]["State"] = "RUNNING"
        code = self.rig.node.run_step(self, step)
        step["Status"]["Timeline"]["EndDateTime"] = time.time()
        if self.should_stop(step):
            step["Status"]["State"] = "CANCELLED"
        elif code:
            step["Status"] |= {"State": "FAILED", "FailureDetails": {"Reason": "Unknown Error."}}
            if step["ActionOnFailure"] == "TERMINATE_CLUSTER":
                self.end("STEP_FAILURE", "Shut down as step failed")
        else:
            step["Status"]["State"] = "COMPLETED"


class Emr:
    """`node` does the work: see nodes.py."""

    def __init__(self, server, node):
        self.server, self.node, self.clusters = server, node, {}
        self.quotas = {ON_DEMAND_QUOTA: 10_000, SPOT_QUOTA: 10_000}
        self._threads = []
        server.emr = self

    def close(self):
        for cluster in self.clusters.values():
            cluster.end("USER_REQUEST", "The test is over", "TERMINATED")
        for thread in self._threads:
            thread.join()

    @property
    def only_cluster(self):
        (cluster,) = self.clusters.values()
        return cluster

    def answer(self, action, body, moto):
        if violation := action in ("RunJobFlow", "AddJobFlowSteps") and _find_exceeded_limit(body):
            return build_aws_error("ValidationException", violation)
        cluster_id = body.get("ClusterId") or body.get("JobFlowId")
        if cluster_id and cluster_id not in self.clusters:
            return build_aws_error(
                "InvalidRequestException", f"Cluster id '{cluster_id}' is not valid."
            )
        method = getattr(self, f"_{action}", None)
        if not method:
            return moto()
        answer = method(body, self.clusters.get(cluster_id), lambda *a: json.loads(moto(*a).data))
        return answer if isinstance(answer, Response) else Response(json.dumps(answer))

    def _RunJobFlow(self, body, _, moto):
        profiles = self.server.client("iam").list_instance_profiles()["InstanceProfiles"]
        names = [profile[key] for profile in profiles for key in ("InstanceProfileName", "Arn")]
        if body["JobFlowRole"] not in names:
            return build_aws_error(
                "ValidationException", f"Invalid InstanceProfile: {body['JobFlowRole']}."
            )
        ec2 = self.server.client("ec2")
        before = ec2.describe_security_groups()["SecurityGroups"]
        answer = moto()
        # EMR gives the security groups that it creates the cluster's tags.
        created = [g for g in ec2.describe_security_groups()["SecurityGroups"] if g not in before]
        if created and body.get("Tags"):
            ec2.create_tags(Resources=[group["GroupId"] for group in created], Tags=body["Tags"])
        cluster = self.clusters[answer["JobFlowId"]] = Cluster(self, answer["JobFlowId"], body)
        steps = body.get("Steps", [])
        roles = self.server.client("iam").list_roles()["Roles"]
        names = [role["Arn"] for role in roles] + [r["RoleName"] for r in roles if r["Path"] == "/"]
        if body["ServiceRole"] not in names:
            cluster.end("VALIDATION_ERROR", f"EMR service role {body['ServiceRole']} is invalid")
        cluster.add_steps(steps, [f"s-{cluster.id[2:]}{number}" for number in range(len(steps))])
        self._threads.append(threading.Thread(target=cluster.run_life_cycle, daemon=True))
        self._threads[-1].start()
        return answer

    def _AddJobFlowSteps(self, body, cluster, moto):
        if cluster.state.startswith("TERMINAT"):
            return build_aws_error(
                "ValidationException", "A job flow that is shutting down is closed."
            )
        answer = moto()
        cluster.add_steps(body["Steps"], answer["StepIds"])
        return answer

    def _DescribeCluster(self, body, cluster, moto):
        described = moto()["Cluster"]
        described["AutoTerminate"] = not cluster.request["Instances"].get(
            "KeepJobFlowAliveWhenNoSteps"
        )
        if "LogUri" in described:
            described["LogUri"] = described["LogUri"].replace("s3://", "s3n://")
        is_fleet = "InstanceFleets" in cluster.request["Instances"]
        described["InstanceCollectionType"] = "INSTANCE_FLEET" if is_fleet else "INSTANCE_GROUP"
        return {"Cluster": {**described, "Status": cluster.status}}

    def _ListInstanceGroups(self, body, cluster, moto):
        groups = [
            {
                "InstanceGroupType": group["InstanceRole"],
                "InstanceType": group["InstanceType"],
                "RequestedInstanceCount": group["InstanceCount"],
                "EbsBlockDevices": _list_disks(group),
            }
            for group in cluster.request["Instances"]["InstanceGroups"]
        ]
        return {"InstanceGroups": groups}

    def _ListInstanceFleets(self, body, cluster, moto):
        def described(fleet):
            types = [{**c, "EbsBlockDevices": _list_disks(c)} for c in fleet["InstanceTypeConfigs"]]
            return {**fleet, "InstanceTypeSpecifications": types}

        return {
            "InstanceFleets": list(map(described, cluster.request["Instances"]["InstanceFleets"]))
        }

    def _ListClusters(self, body, _, moto):
        return {
            "Clusters": [
                {"Id": cluster.id, "Name": cluster.request["Name"], "Status": cluster.status}
                for cluster in list(self.clusters.values())
                if cluster.state in body.get("ClusterStates", [cluster.state])
                and cluster.status["Timeline"]["CreationDateTime"] >= body.get("CreatedAfter", 0)
            ]
        }

    def _ListSteps(self, body, cluster, moto):
        if len(body.get("StepIds", ())) > 10:
            return build_aws_error("ValidationException", "StepIds takes at most 10 ids.")
        steps = [
            {**step, "Config": step["HadoopJarStep"]}
            for step in cluster.steps[::-1]
            if step["Id"] in body.get("StepIds", [step["Id"]])
            and step["Status"]["State"] in body.get("StepStates", [step["Status"]["State"]])
        ]
        start = int(body.get("Marker", 0))
        marker = {"Marker": str(start + 50)} if len(steps) > start + 50 else {}
        return {"Steps": steps[start : start + 50], **marker}

    def _TerminateJobFlows(self, body, _, moto):
        for cluster_id in body["JobFlowIds"]:
            self.clusters[cluster_id].end(
                "USER_REQUEST", "Terminated by user request", "TERMINATED"
            )
        return {}

    def _CancelSteps(self, body, cluster, moto):
        for status in (step["Status"] for step in cluster.steps if step["Id"] in body["StepIds"]):
            status["State"] = "CANCEL_PENDING" if status["State"] == "RUNNING" else "CANCELLED"
        return {
            "CancelStepsInfoList": [{"StepId": i, "Status": "SUBMITTED"} for i in body["StepIds"]]
        }

    def _GetProducts(self, body, _, moto):
        (name,) = (term["Value"] for term in body["Filters"] if term["Field"] == "instanceType")
        match = re.fullmatch(r"(\w+)\.(\d*)xlarge", name)
        if not match or match[1] not in XLARGE_PRICES:
            return {"PriceList": []}
        price = XLARGE_PRICES[match[1]] * int(match[2] or 1)
        rate = {"pricePerUnit": {"USD": str(price / (1 if "EC2" in body["ServiceCode"] else 4))}}
        product = {"terms": {"OnDemand": {"a": {"priceDimensions": {"b": rate}}}}}
        return {"PriceList": [json.dumps(product)]}

    def _GetServiceQuota(self, body, _, moto):
        return {"Quota": {"Value": self.quotas[body["QuotaCode"]]}}
