//! Consul Connect's blocks. They are read only so that `job run --output` can print them.

use super::{
    Kind::*,
    Table, field,
    files::VOLUME_MOUNT,
    foreign::IDENTITY,
    interpolated,
    tables::{LOGS, RESOURCES},
};

pub(super) static CONNECT: Table = interpolated(
    "connect",
    &[
        field("native", "Native", Flag),
        field("sidecar_service", "SidecarService", Block(&SIDECAR_SERVICE)),
        field("sidecar_task", "SidecarTask", Block(&SIDECAR_TASK)),
        field("gateway", "Gateway", Block(&GATEWAY)),
    ],
);

static SIDECAR_SERVICE: Table = interpolated(
    "sidecar_service",
    &[
        field("tags", "Tags", TextList),
        field("port", "Port", Text),
        field("proxy", "Proxy", Block(&PROXY)),
        field("disable_default_tcp_check", "DisableDefaultTCPCheck", Flag),
        field("meta", "Meta", TextMap),
    ],
);

static PROXY: Table = interpolated(
    "proxy",
    &[
        field("local_service_address", "LocalServiceAddress", Text),
        field("local_service_port", "LocalServicePort", Integer),
        field("expose", "Expose", Block(&EXPOSE)),
        field("upstreams", "Upstreams", Blocks(&UPSTREAMS)),
        field("transparent_proxy", "TransparentProxy", Block(&TRANSPARENT_PROXY)),
        field("config", "Config", Options),
    ],
);

static EXPOSE: Table = interpolated("expose", &[field("path", "Paths", Blocks(&EXPOSED_PATH))]);

static EXPOSED_PATH: Table = interpolated(
    "path",
    &[
        field("path", "Path", Text),
        field("protocol", "Protocol", Text),
        field("local_path_port", "LocalPathPort", Integer),
        field("listener_port", "ListenerPort", Text),
    ],
);

static UPSTREAMS: Table = interpolated(
    "upstreams",
    &[
        field("destination_name", "DestinationName", Text),
        field("destination_namespace", "DestinationNamespace", Text),
        field("destination_peer", "DestinationPeer", Text),
        field("destination_partition", "DestinationPartition", Text),
        field("destination_type", "DestinationType", Text),
        field("datacenter", "Datacenter", Text),
        field("local_bind_address", "LocalBindAddress", Text),
        field("local_bind_port", "LocalBindPort", Integer),
        field("local_bind_socket_path", "LocalBindSocketPath", Text),
        field("local_bind_socket_mode", "LocalBindSocketMode", Text),
        field("mesh_gateway", "MeshGateway", Block(&MESH_GATEWAY)),
        field("config", "Config", Options),
    ],
);

static MESH_GATEWAY: Table = interpolated("mesh_gateway", &[field("mode", "Mode", Text)]);

static TRANSPARENT_PROXY: Table = interpolated(
    "transparent_proxy",
    &[
        field("uid", "UID", Text),
        field("outbound_port", "OutboundPort", Integer),
        field("exclude_inbound_ports", "ExcludeInboundPorts", TextList),
        field("exclude_outbound_ports", "ExcludeOutboundPorts", IntegerList),
        field("exclude_outbound_cidrs", "ExcludeOutboundCIDRs", TextList),
        field("exclude_uids", "ExcludeUIDs", TextList),
        field("no_dns", "NoDNS", Flag),
    ],
);

static SIDECAR_TASK: Table = interpolated(
    "sidecar_task",
    &[
        field("name", "Name", Text),
        field("driver", "Driver", Text),
        field("user", "User", Text),
        field("config", "Config", Options),
        field("env", "Env", TextMap),
        field("meta", "Meta", TextMap),
        field("resources", "Resources", Block(&RESOURCES)),
        field("logs", "LogConfig", Block(&LOGS)),
        field("kill_signal", "KillSignal", Text),
        field("kill_timeout", "KillTimeout", Duration),
        field("shutdown_delay", "ShutdownDelay", Duration),
        field("volume_mount", "VolumeMounts", Blocks(&VOLUME_MOUNT)),
        field("identity", "Identities", Blocks(&IDENTITY)),
    ],
);

static GATEWAY: Table = interpolated(
    "gateway",
    &[
        field("proxy", "Proxy", Block(&GATEWAY_PROXY)),
        field("ingress", "Ingress", Block(&INGRESS)),
        field("terminating", "Terminating", Block(&TERMINATING)),
        field("mesh", "Mesh", Block(&MESH)),
    ],
);

static GATEWAY_PROXY: Table = interpolated(
    "proxy",
    &[
        field("connect_timeout", "ConnectTimeout", Duration),
        field("envoy_gateway_bind_tagged_addresses", "EnvoyGatewayBindTaggedAddresses", Flag),
        field("envoy_gateway_bind_addresses", "EnvoyGatewayBindAddresses", BlockMap(&BIND_ADDRESS)),
        field("envoy_gateway_no_default_bind", "EnvoyGatewayNoDefaultBind", Flag),
        field("envoy_dns_discovery_type", "EnvoyDNSDiscoveryType", Text),
        field("config", "Config", Options),
    ],
);

static BIND_ADDRESS: Table = interpolated(
    "envoy_gateway_bind_addresses",
    &[field("", "Name", Text), field("address", "Address", Text), field("port", "Port", Integer)],
)
.labelled("Name");

static INGRESS: Table =
    interpolated("ingress", &[field("tls", "TLS", Block(&TLS)), field("listener", "Listeners", Blocks(&LISTENER))]);

static TLS: Table = interpolated(
    "tls",
    &[
        field("enabled", "Enabled", Flag),
        field("tls_min_version", "TLSMinVersion", Text),
        field("tls_max_version", "TLSMaxVersion", Text),
        field("cipher_suites", "CipherSuites", TextList),
        field("sds", "SDS", Block(&SDS)),
    ],
);

static SDS: Table =
    interpolated("sds", &[field("cluster_name", "ClusterName", Text), field("cert_resource", "CertResource", Text)]);

static LISTENER: Table = interpolated(
    "listener",
    &[
        field("port", "Port", Integer),
        field("protocol", "Protocol", Text),
        field("service", "Services", Blocks(&INGRESS_SERVICE)),
    ],
);

static INGRESS_SERVICE: Table = interpolated(
    "service",
    &[
        field("name", "Name", Text),
        field("hosts", "Hosts", TextList),
        field("tls", "TLS", Block(&TLS)),
        field("request_headers", "RequestHeaders", Block(&HEADERS)),
        field("response_headers", "ResponseHeaders", Block(&HEADERS)),
        field("max_connections", "MaxConnections", Integer),
        field("max_pending_requests", "MaxPendingRequests", Integer),
        field("max_concurrent_requests", "MaxConcurrentRequests", Integer),
    ],
);

static HEADERS: Table = interpolated(
    "headers",
    &[field("add", "Add", TextMap), field("set", "Set", TextMap), field("remove", "Remove", TextList)],
);

static TERMINATING: Table = interpolated("terminating", &[field("service", "Services", Blocks(&LINKED_SERVICE))]);

static LINKED_SERVICE: Table = interpolated(
    "service",
    &[
        field("name", "Name", Text),
        field("ca_file", "CAFile", Text),
        field("cert_file", "CertFile", Text),
        field("key_file", "KeyFile", Text),
        field("sni", "SNI", Text),
    ],
);

static MESH: Table = interpolated("mesh", &[]);
