package etcdbackend

import (
	"context"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/anylock/anylock/backend"
)

func (s *store) Check(ctx context.Context) ([]backend.Warning, error) {
	var member *pb.StatusResponse
	var members *pb.MemberListResponse
	var alarms *pb.AlarmResponse
	err := s.route.call(ctx, repeatable, func(ctx context.Context, l *link) (err error) {
		maintenance := pb.NewMaintenanceClient(l.conn)
		if member, err = maintenance.Status(ctx, &pb.StatusRequest{}); err != nil {
			return err
		}
		if members, err = pb.NewClusterClient(l.conn).MemberList(ctx, &pb.MemberListRequest{}); err != nil {
			return err
		}
		alarms, err = maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		return err
	})

	var warnings []backend.Warning
	if is(err, rpctypes.ErrPermissionDenied) {
		warnings = append(warnings, backend.Warning{
			Problem: "this user may not read the cluster's status and alarms",
			Fix:     "run the check once as a user with the root role",
		})
	} else if err != nil {
		return nil, err
	}
	for _, alarm := range alarms.GetAlarms() {
		warnings = append(warnings, alarmWarning(alarm))
	}
	if len(members.GetMembers()) > 1 && revokesLiveLeases(member.GetVersion()) {
		warnings = append(warnings, backend.Warning{
			Problem: fmt.Sprintf("in etcd %s a leader that stalls and resumes can revoke live leases, before their holders know", member.GetVersion()),
			Fix:     "upgrade to 3.4.31, 3.5.13 or later",
		})
	}
	return warnings, nil
}

func alarmWarning(alarm *pb.AlarmMember) backend.Warning {
	w := backend.Warning{
		Problem: fmt.Sprintf("member %x has raised the alarm %s, so it refuses new locks", alarm.MemberID, alarm.Alarm),
		Fix:     "replace that member, then run etcdctl alarm disarm",
	}
	if alarm.Alarm == pb.AlarmType_NOSPACE {
		w.Fix = "compact and defragment, run etcdctl alarm disarm, and set --auto-compaction-retention"
	}
	return w
}

func revokesLiveLeases(version string) bool {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return false
	}
	before := func(fixed ...int) bool { return slices.Compare(v, fixed) < 0 }
	return before(3, 4, 31) || !before(3, 5, 0) && before(3, 5, 13)
}
