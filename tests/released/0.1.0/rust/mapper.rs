//! Maps requests onto a view that is written out here.

use rollcall_mapper::{
    Assignment, Bound, Expression, ExpressionError, Format, FormatError, MapError, NoFit, Offer,
    Placement, Policy, Rejection, Request, RequestError, Scheduler, Shape, ShapeError, map,
    map_with,
};
use rollcall_schemas::model::Cluster;
use rollcall_schemas::text::Bytes;

const VIEW: &str = "<cluster>
  <node name='fast' state='up' address='192.0.2.1'>
    <capability>
      <cpu usable_cores='8' core_order='0-7' flags='avx2'/><memory usable_bytes='8000'/>
      <gpu uuid='a' memory_bytes='90' vendor='nvidia'/>
      <gpu uuid='b' memory_bytes='90' vendor='nvidia'/>
      <benchmark name='flops.core' value='60'/><label name='rack' value='a3'/>
    </capability>
    <availability>
      <cpu free_cores='8' free_core_ids='0-7'/><memory available_bytes='6000'/>
      <gpu uuid='a' free_bytes='90' processes='0'/><gpu uuid='b' free_bytes='90' processes='0'/>
    </availability>
  </node>
  <node name='slow' state='up'>
    <capability><cpu usable_cores='4'/><benchmark name='flops.core' value='30'/></capability>
    <availability><cpu free_cores='2'/></availability>
  </node>
</cluster>";

/// Puts every rank on the node with the least room.
struct Smallest;

impl Scheduler for Smallest {
    fn choose(&self, offers: &[Offer<'_>], ranks: u32) -> Result<Vec<u32>, String> {
        let least = offers
            .iter()
            .map(|offer| offer.room)
            .min()
            .ok_or("no offer")?;
        assert!(
            offers
                .iter()
                .all(|offer| offer.speed.is_some() && !offer.node.name.is_empty())
        );
        Ok(offers
            .iter()
            .map(|offer| if offer.room == least { ranks } else { 0 })
            .collect())
    }
}

fn text(placement: &Placement, format: Format) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    placement.write(format, &mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = Cluster::from_xml(VIEW.as_bytes())?;
    let request = Request::new(1)
        .ranks(1..=Request::MAX_RANKS)
        .shape(Shape::Multiple(2))
        .cores(2)
        .memory(Bytes(1000))
        .gpus(1)
        .gpu_memory(Bytes(50))
        .share_gpus(false)
        .per_node(3)
        .oversubscribe(false)
        .cpu_flag("avx2")
        .label("rack", Some("a3"))
        .condition("capability.cpu.usable_cores > 4".parse()?)
        .no_local(true)
        .within("rack")
        .policy(Policy::Pack)
        .bound(Bound::Compute)
        .user("ana", &["lab".to_owned()])
        .seed(7);
    assert_eq!(request.fewest_ranks(), Some(2));
    assert_eq!(Request::from_json(&request.to_json())?, request);

    let placement = map(&cluster, &request)?;
    assert_eq!(placement.ranks(), 2);
    assert_eq!(placement.cores_per_rank, 2);
    assert_eq!(placement.bytes_per_rank, Some(1000));
    assert!(!placement.unmeasured && placement.spare.is_empty());
    assert_eq!(placement.short_name_clash(), None);
    let part: &Assignment = &placement.nodes[0];
    assert_eq!(part.name, part.node.name);
    assert_eq!([part.slots, part.room], [2, 2]);
    assert_eq!(part.share, 1.0);
    assert_eq!(part.core_ids, [0, 1, 2, 3]);
    assert_eq!(part.gpus, ["a", "b"]);
    assert_eq!(part.gpus_by_rank().count(), 2);
    assert_eq!(part.gpu_variable(), "CUDA_VISIBLE_DEVICES");
    let rejection: &Rejection = &placement.rejected[0];
    assert_eq!(rejection.name, "slow");
    assert!(!rejection.code().is_empty() && !rejection.reason().is_empty());
    assert_eq!(text(&placement, "mpich".parse()?)?, "fast:2\n");
    assert_eq!(
        text(&placement.by_address(), Format::OpenMpi)?,
        "192.0.2.1 slots=2\n"
    );
    assert!(Format::ALL.iter().any(|format| format.name() == "rankfile"));
    assert!(Policy::ALL.iter().any(|policy| policy.name() == "spread"));

    let slowest_first: Expression = "0.0 - benchmark['flops.core']".parse()?;
    assert_eq!(
        map(&cluster, &Request::new(1).rank(slowest_first))?.nodes[0].name,
        "slow"
    );
    assert_eq!(
        map(&cluster, &Request::range(1..=10).shape("square".parse()?))?.ranks(),
        9
    );
    assert_eq!(
        map_with(&cluster, &Request::new(2), &Smallest)?.nodes[0].name,
        "slow"
    );
    assert!(matches!(
        map_with(&cluster, &Request::new(3), &Smallest),
        Err(MapError::Scheduler(_))
    ));
    assert!(map(&cluster, &Request::new(1).mount("/data")).is_err());

    let not_now: NoFit = map(&cluster, &Request::new(11)).expect_err("ten cores are free");
    assert_eq!(not_now.code(), "not_now");
    assert_eq!(not_now.asked, 11);
    assert_eq!(not_now.room, 10);
    assert_eq!(not_now.room_at_best, Some(12));
    assert_eq!(not_now.rejected.len(), 2);
    not_now.write(Format::Json, &mut std::io::sink())?;
    assert!(map(&cluster, &Request::new(13)).is_err_and(|no_fit| no_fit.is_never()));

    let no_ranks = serde_json::json!({"np": 0});
    let _: RequestError = Request::from_json(no_ranks.as_object().ok_or("no object")?).unwrap_err();
    let _: ExpressionError = "1 +".parse::<Expression>().unwrap_err();
    let _: FormatError = "nothing".parse::<Format>().unwrap_err();
    let _: ShapeError = "round".parse::<Shape>().unwrap_err();
    Ok(())
}
