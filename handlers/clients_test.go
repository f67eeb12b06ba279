package handlers_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestResidualsAreSentOnlyToCompatibleOrOptedInClients(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "")
	table.Insert(1, 2)
	const residualsHeader = "X-Restcatalog-Residuals"
	const filter = `{"type":"eq","term":"id","value":1}`
	for _, c := range []struct {
		headers  []string
		expected string
	}{
		{nil, "true"},
		{[]string{"User-Agent", "gateway/1.0"}, "true"},
		{[]string{"User-Agent", "Apache-HttpClient/5.5 (Java/17)"}, "true"},
		{[]string{"X-Client-Version", "Some New Engine 1.0"}, "true"},
		{[]string{"X-Client-Version", "Apache Iceberg 1.12.0 (commit 1)", "User-Agent", "PyIceberg/0.12.0"}, "true"},
		{[]string{"X-Client-Version", "PyIceberg 0.12.0", residualsHeader, "false"}, "true"},
		{[]string{"X-Client-Version", "PyIceberg 0.12.0"}, filter},
		{[]string{"User-Agent", "PyIceberg/0.12.0"}, filter},
		{[]string{residualsHeader, "true"}, filter},
	} {
		var page struct {
			PlanID string `json:"plan-id"`
			Tasks  []struct {
				Residual json.RawMessage `json:"residual-filter"`
			} `json:"file-scan-tasks"`
		}
		s.Do("POST", table.RESTPath+"/plan", `{"filter":`+filter+`}`, c.headers...).RequireOK().Decode(&page)
		assert.JSONEq(t, c.expected, string(page.Tasks[0].Residual), c.headers)
		s.Do("GET", table.RESTPath+"/plan/"+page.PlanID, nil, c.headers...).RequireOK().Decode(&page)
		assert.JSONEq(t, c.expected, string(page.Tasks[0].Residual), c.headers)
	}
}
