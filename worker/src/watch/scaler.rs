//! KEDA's gRPC service `externalscaler.ExternalScaler`.

use std::{collections::HashMap, sync::Arc};

use axum::routing::{MethodRouter, post};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Ready, ready},
    stream::{self, BoxStream},
};
use prost::Message;
use tokio::{net::TcpListener, time::Instant};
use tonic::{
    Request, Response, Status,
    server::{Grpc, ServerStreamingService, UnaryService},
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;

use super::Watcher;

const METRIC: &str = "demand";
const LARGEST_REQUEST: usize = 64 << 10;

#[derive(Message)]
struct ScaledObjectRef {
    #[prost(map = "string, string", tag = "3")]
    scaler_metadata: HashMap<String, String>,
}

#[derive(Message)]
struct GetMetricsRequest {
    #[prost(string, tag = "2")]
    metric_name: String,
}

#[derive(Message)]
struct IsActiveResponse {
    #[prost(bool, tag = "1")]
    result: bool,
}

/// `GetMetricSpecResponse` and `GetMetricsResponse`, which look alike on the wire.
#[derive(Message)]
struct Figures {
    #[prost(message, repeated, tag = "1")]
    figures: Vec<Figure>,
}

#[derive(Message)]
struct Figure {
    #[prost(string, tag = "1")]
    metric_name: String,
    #[prost(int64, tag = "2")]
    whole: i64,
    #[prost(double, tag = "3")]
    float: f64,
}

impl Figures {
    fn one(metric_name: String, jobs: u64) -> Self {
        let whole = jobs.try_into().unwrap_or(i64::MAX);
        Self { figures: vec![Figure { metric_name, whole, float: jobs as f64 }] }
    }
}

/// Serves until the watcher stops and its streams have ended.
pub async fn serve(listener: TcpListener, watcher: Arc<Watcher>) {
    let path = |method| format!("/externalscaler.ExternalScaler/{method}");
    let pushes = Pushes(watcher.clone());
    let stream_is_active = post(async move |request: axum::extract::Request| {
        grpc().server_streaming(pushes, request).await
    });
    let router = Routes::default()
        .into_axum_router()
        .route(&path("IsActive"), unary(&watcher, is_active))
        .route(&path("GetMetricSpec"), unary(&watcher, get_metric_spec))
        .route(&path("GetMetrics"), unary(&watcher, get_metrics))
        .route(&path("StreamIsActive"), stream_is_active);
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = Server::builder().add_routes(router.into());
    if let Err(error) =
        server.serve_with_incoming_shutdown(connections, watcher.stopping.cancelled()).await
    {
        tracing::error!(%error, "the scaler's server failed");
    }
}

async fn is_active(watcher: Arc<Watcher>, _: ScaledObjectRef) -> Result<IsActiveResponse, Status> {
    Ok(IsActiveResponse { result: watcher.demand().await.map_err(Status::unavailable)? > 0 })
}

async fn get_metrics(watcher: Arc<Watcher>, request: GetMetricsRequest) -> Result<Figures, Status> {
    let demand = watcher.demand().await.map_err(Status::unavailable)?;
    let name = Some(request.metric_name).filter(|name| !name.is_empty());
    Ok(Figures::one(name.unwrap_or_else(|| METRIC.into()), demand))
}

/// KEDA asks only when the trigger changes, so a target in the trigger wins.
async fn get_metric_spec(
    watcher: Arc<Watcher>,
    object: ScaledObjectRef,
) -> Result<Figures, Status> {
    let target = match object.scaler_metadata.get("target") {
        Some(text) => text.parse().ok().filter(|&target| target > 0),
        None => Some(watcher.target.into()),
    };
    let wrong = || Status::invalid_argument("the trigger's target is not a whole number above 0");
    Ok(Figures::one(METRIC.into(), target.ok_or_else(wrong)?))
}

/// Pushes `true` again and again, because KEDA drops one that comes early, and never `false`,
/// which before KEDA 2.18 overrides other triggers.
#[derive(Clone)]
struct Pushes(Arc<Watcher>);

impl ServerStreamingService<ScaledObjectRef> for Pushes {
    type Response = IsActiveResponse;
    type ResponseStream = BoxStream<'static, Result<IsActiveResponse, Status>>;
    type Future = Ready<Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, _: Request<ScaledObjectRef>) -> Self::Future {
        note_call(&self.0);
        let mut counts = self.0.active.subscribe();
        counts.mark_changed();
        let pushes = stream::unfold(counts, async |mut counts| {
            loop {
                counts.changed().await.ok()?;
                if *counts.borrow_and_update() {
                    return Some((Ok(IsActiveResponse { result: true }), counts));
                }
            }
        });
        ready(Ok(Response::new(
            pushes.take_until(self.0.stopping.clone().cancelled_owned()).boxed(),
        )))
    }
}

fn unary<In, Out, F>(watcher: &Arc<Watcher>, method: fn(Arc<Watcher>, In) -> F) -> MethodRouter
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Result<Out, Status>> + Send + 'static,
{
    let watcher = watcher.clone();
    post(move |request: axum::extract::Request| async move {
        grpc().unary(Unary { watcher, method }, request).await
    })
}

struct Unary<In, F> {
    watcher: Arc<Watcher>,
    method: fn(Arc<Watcher>, In) -> F,
}

impl<In, Out, F> UnaryService<In> for Unary<In, F>
where
    F: Future<Output = Result<Out, Status>> + Send + 'static,
{
    type Response = Out;
    type Future = BoxFuture<'static, Result<Response<Out>, Status>>;

    fn call(&mut self, request: Request<In>) -> Self::Future {
        note_call(&self.watcher);
        (self.method)(self.watcher.clone(), request.into_inner())
            .map(|out| out.map(Response::new))
            .boxed()
    }
}

fn grpc<Out: Message + 'static, In: Message + Default + 'static>() -> Grpc<ProstCodec<Out, In>> {
    Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_REQUEST)
}

fn note_call(watcher: &Watcher) {
    *watcher.last_call.lock().unwrap() = Some(Instant::now());
}
