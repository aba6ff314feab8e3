//! The three ways in which a job definition describes its containers, as a pod template.

use serde_json::{Value, json};

use super::{Translation, is_set, push, take, take_list};
use crate::cli::shared::json::{each, text};

const GPU: &str = "nvidia.com/gpu";

/// Kubernetes would expand `$(NAME)` and `$$`, which ECS leaves as they are.
fn literal(text: &str) -> String {
    if text.contains("$(") || text.contains("$$") { text.replace('$', "$$") } else { text.into() }
}

/// Batch allows capitals and underscores where Kubernetes wants a DNS label.
fn label(name: &str, otherwise: &str) -> String {
    let plain: String =
        name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-").chars().take(63).collect();
    Some(plain.trim_matches('-')).filter(|plain| !plain.is_empty()).unwrap_or(otherwise).into()
}

fn object_or_empty(value: Value) -> Value {
    if value.is_object() { value } else { json!({}) }
}

impl Translation {
    /// `holder` is a definition, or one range of its nodes.
    pub(super) fn pod(&mut self, holder: &mut Value) -> Option<Value> {
        let [plain, of_node, mut ecs, mut eks] =
            ["containerProperties", "container", "ecsProperties", "eksProperties"].map(|it| take(holder, it));
        let mut tasks = take_list(&mut ecs, "taskProperties").into_iter();
        let pod = if eks["podProperties"].is_object() {
            self.eks_pod(take(&mut eks, "podProperties"))
        } else if let Some(mut task) = tasks.next() {
            let containers = take_list(&mut task, "containers");
            self.ecs_pod(task, containers)
        } else {
            let mut container = if plain.is_object() { plain } else { of_node };
            let task =
                ["volumes", "ephemeralStorage", "runtimePlatform"].map(|field| (field, take(&mut container, field)));
            self.ecs_pod(task.into_iter().collect(), vec![container])
        };
        if tasks.next().is_some() {
            self.note("only its first ECS task is translated; write a Job for each of the others");
        }
        let containers: Vec<_> = each(&pod["spec"]["containers"]).collect();
        (!containers.is_empty() && containers.iter().all(|it| !text(&it["image"]).is_empty())).then_some(pod)
    }

    /// Its fields are those of a pod already.
    fn eks_pod(&mut self, mut spec: Value) -> Value {
        let own = take(&mut spec, "metadata");
        let metadata: Value = ["labels", "annotations"]
            .into_iter()
            .map(|it| (it, object_or_empty(own[it].clone())))
            .chain([("namespace", own["namespace"].clone())])
            .collect();
        for list in ["containers", "initContainers"] {
            let mut containers: Vec<_> = take_list(&mut spec, list).into_iter().map(object_or_empty).collect();
            for (position, container) in containers.iter_mut().enumerate() {
                container["name"] =
                    label(text(&container["name"]), &format!("{}-{position}", list.to_lowercase())).into();
                for field in ["command", "args"] {
                    container[field] = each(&container[field]).map(|word| self.with_parameter(text(word))).collect();
                }
            }
            spec[list] = containers.into();
        }
        json!({"metadata": metadata, "spec": spec})
    }

    fn with_parameter(&mut self, word: &str) -> String {
        let Some(name) = word.strip_prefix("Ref::") else { return word.into() };
        match self.parameters[name].as_str() {
            Some(value) => value.into(),
            None => {
                self.note(format!("parameter {name} has no default; put its value in the place of {word}"));
                word.into()
            }
        }
    }

    fn ecs_pod(&mut self, mut task: Value, containers: Vec<Value>) -> Value {
        let mut spec = json!({"volumes": take_list(&mut task, "volumes").into_iter().map(|it| self.volume(it)).collect::<Value>()});
        let platform = take(&mut task, "runtimePlatform");
        if platform["cpuArchitecture"] == "ARM64" {
            spec["nodeSelector"]["kubernetes.io/arch"] = "arm64".into();
        }
        if text(&platform["operatingSystemFamily"]).starts_with("WINDOWS") {
            spec["nodeSelector"]["kubernetes.io/os"] = "windows".into();
        }
        let mut storage = take(&mut task, "ephemeralStorage")["sizeInGiB"].as_u64();
        for (position, properties) in containers.into_iter().enumerate() {
            let mut container = self.container(properties, position, &mut spec);
            if let Some(size) = storage.take() {
                container["resources"]["requests"]["ephemeral-storage"] = format!("{size}Gi").into();
            }
            push(&mut spec["containers"], container);
        }
        self.note_the_rest(&task);
        json!({"metadata": {}, "spec": spec})
    }

    fn volume(&mut self, volume: Value) -> Value {
        let name = label(text(&volume["name"]), "volume");
        if is_set(&volume["efsVolumeConfiguration"]) || is_set(&volume["s3filesVolumeConfiguration"]) {
            self.note(format!(
                "create the PersistentVolumeClaim {name} for its file system, with that service's CSI driver"
            ));
            return json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        }
        match volume["host"]["sourcePath"].as_str().filter(|path| !path.is_empty()) {
            Some(path) => json!({"name": name, "hostPath": {"path": path}}),
            None => json!({"name": name, "emptyDir": {}}),
        }
    }

    fn container(&mut self, mut from: Value, position: usize, spec: &mut Value) -> Value {
        let name = label(
            text(&take(&mut from, "name")),
            &if position == 0 { "main".into() } else { format!("main-{position}") },
        );
        // Batch's command is Docker's CMD, which leaves the image's entry point in place.
        let args: Vec<_> =
            take_list(&mut from, "command").iter().map(|word| literal(&self.with_parameter(text(word)))).collect();
        let plain = |it: &Value| json!({"name": it["name"], "value": literal(text(&it["value"]))});
        let mut env: Vec<_> = take_list(&mut from, "environment").iter().map(plain).collect();
        for secret in take_list(&mut from, "secrets") {
            let key = text(&secret["name"]);
            self.note(format!(
                "create the Secret {} with the key {key}, from {}",
                self.name,
                text(&secret["valueFrom"])
            ));
            env.push(json!({"name": key, "valueFrom": {"secretKeyRef": {"name": self.name, "key": key}}}));
        }
        let mount = |it: &Value| json!({"name": label(text(&it["sourceVolume"]), "volume"), "mountPath": it["containerPath"], "readOnly": it["readOnly"]});
        let mut mounts: Vec<_> = take_list(&mut from, "mountPoints").iter().map(mount).collect();
        let shared_memory = from.get_mut("linuxParameters").map(|linux| take(linux, "sharedMemorySize"));
        if let Some(size) = shared_memory.and_then(|size| size.as_u64()) {
            let volume = label(&format!("shm-{name}"), "shm");
            push(
                &mut spec["volumes"],
                json!({"name": volume, "emptyDir": {"medium": "Memory", "sizeLimit": format!("{size}Mi")}}),
            );
            mounts.push(json!({"name": volume, "mountPath": "/dev/shm"}));
        }
        let (resources, security) = (self.resources(&mut from), self.security(&mut from));
        let image = take(&mut from, "image");
        self.note_the_rest(&from);
        json!({"name": name, "image": image, "args": args, "env": env, "resources": resources, "volumeMounts": mounts, "securityContext": security})
    }

    /// As in Batch, memory is a hard limit and vCPUs are a share.
    fn resources(&mut self, from: &mut Value) -> Value {
        let stated = take_list(from, "resourceRequirements");
        let [cpus, memory, gpus] = [("VCPU", "vcpus"), ("MEMORY", "memory"), ("GPU", "gpus")].map(|(kind, older)| {
            let older = take(from, older).as_u64().map(|number| number.to_string());
            stated.iter().find(|it| it["type"] == kind).map(|it| text(&it["value"]).to_owned()).or(older)
        });
        if cpus.is_none() || memory.is_none() {
            self.note("a container states no vCPUs or no memory; set its requests");
        }
        let memory = memory.map(|mebibytes| format!("{mebibytes}Mi"));
        json!({"requests": {"cpu": cpus, "memory": memory}, "limits": {"memory": memory, GPU: gpus}})
    }

    fn security(&mut self, from: &mut Value) -> Option<Value> {
        let user = take(from, "user");
        let mut ids = text(&user).split(':').map(|id| if id == "root" { Ok(0) } else { id.parse::<u32>() });
        let (uid, gid) = (ids.next().and_then(Result::ok), ids.next().and_then(Result::ok));
        if is_set(&user) && uid.is_none() {
            self.note(format!("user {} is a name; set securityContext.runAsUser to its number", text(&user)));
        }
        let [privileged, read_only] =
            ["privileged", "readonlyRootFilesystem"].map(|it| (take(from, it) == true).then_some(true));
        Some(
            json!({"runAsUser": uid, "runAsGroup": gid, "privileged": privileged, "readOnlyRootFilesystem": read_only}),
        )
        .filter(is_set)
    }
}
